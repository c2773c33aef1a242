# scripts/build defines `kubeslice_version`, and `staged`, the folder that holds the package's files.

# The program is a zip file, which rpm's own clean-up steps must not edit.
%global __os_install_post %{nil}
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: kubeslice
Version: %{kubeslice_version}
Release: 1
Summary: Provision a Kubernetes node's cgroup tree as systemd slices
License: NOASSERTION
BuildArch: noarch
AutoReqProv: no
Requires: python3 >= 3.9
Requires(preun): python3 >= 3.9, coreutils, findutils, grep, sed
Recommends: dbus, systemd >= 239

%description
kubeslice makes the slices that the kubelet's config names, and protects the
node's daemons from its pods. The package itself changes no slice: run
"kubeslice check" and "kubeslice install".

%install
cp -a "%{staged}/usr" "%{buildroot}"
mv "%{buildroot}/usr/share/zsh/vendor-completions" "%{buildroot}/usr/share/zsh/site-functions"

%preun -f %{_sourcedir}/before-removal.sh

%files
%defattr(-, root, root, -)
/usr/bin/kubeslice
/usr/share/bash-completion/completions/kubeslice
/usr/share/fish/vendor_completions.d/kubeslice.fish
/usr/share/zsh/site-functions/_kubeslice
%doc /usr/share/man/man8/kubeslice.8.gz
%dir /usr/share/doc/kubeslice
%license /usr/share/doc/kubeslice/licenses
