#cloud-config
# For an image that has Python, curl, a runtime and kubeadm's kubelet.
runcmd:
  # cloud-init makes one shell script of this list, so the first failure ends it.
  - set -e
  # Serve dist/kubeslice.pyz where the nodes can reach it, and fill in its address and its checksum.
  - url=https://files.example.com/kubeslice.pyz
  - sha256=CHECKSUM
  - download=$(mktemp)
  - curl --fail --silent --show-error --location --retry 5 --output "$download" "$url"
  - echo "$sha256  $download" | sha256sum --check
  - install -m 755 "$download" /usr/local/bin/kubeslice
  - rm "$download"
  # kubeadm writes the kubelet's config when the node joins. It is found and read from then on.
  - kubeslice install --protection full --configure-kubelet --timer --restart
  # Join the cluster here, and then run `kubeslice check`. Before that, it reports the kubelet as failing.
