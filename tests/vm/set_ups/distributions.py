"""Nodes in the shape that each distribution gives its own. The amounts are those for 2 CPUs and 3 GB."""

from .set_up import BOOT_LABEL, GENERATE, NODE_FLAGS, UNITS, SetUp, kubelet_config, unit

KUBELET_UNIT = f"{UNITS}/kubelet.service"
AT_BOOT = ["WantedBy=multi-user.target"]
AFTER_RUNTIME = ["Wants=containerd.service", "After=containerd.service"]
THRESHOLDS = {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"}


def boot_step(*commands: str, order: tuple[str, ...] = ("After=node-network.service",)) -> str:
    service = ["Type=oneshot", "RemainAfterExit=yes", *(f"ExecStart={command}" for command in commands)]
    return unit(Unit=list(order), Service=service, Install=AT_BOOT)


# Amazon Linux 2023. One step writes the input early in the boot. Another starts the daemons at its very end.
EKS = SetUp(
    files={
        f"{UNITS}/runtime.slice": unit(Unit=["Before=slices.target"]),
        f"{UNITS}/containerd.service.d/00-runtime-slice.conf": unit(Service=["Slice=runtime.slice"]),
        KUBELET_UNIT: unit(
            Unit=AFTER_RUNTIME,
            Service=[
                "Slice=runtime.slice",
                "EnvironmentFile=/etc/eks/kubelet/environment",
                "ExecStart=/usr/bin/kubelet $NODEADM_KUBELET_ARGS",
                "Restart=on-failure",
                "KillMode=process",
            ],
        ),
        f"{UNITS}/nodeadm-config.service": boot_step(GENERATE),
        f"{UNITS}/nodeadm-run.service": boot_step(
            "systemctl start containerd",
            "systemctl start kubelet",
            order=("Requires=nodeadm-config.service", "After=nodeadm-config.service multi-user.target"),
        ),
    },
    generated={
        "/etc/eks/kubelet/environment": f'NODEADM_KUBELET_ARGS="{NODE_FLAGS} {BOOT_LABEL}'
        " --config=/etc/kubernetes/kubelet/config.json"
        ' --runtime-cgroups=/runtime.slice/containerd.service"\n',
        "/etc/kubernetes/kubelet/config.json": kubelet_config(
            cgroupRoot="/",
            evictionHard=THRESHOLDS,
            kubeReserved={"cpu": "70m", "ephemeral-storage": "1Gi", "memory": "574Mi"},
            kubeReservedCgroup="/runtime",
            systemReservedCgroup="/system",
            maxPods=29,
            protectKernelDefaults=True,
        ),
    },
    start="systemctl enable --now nodeadm-config nodeadm-run",
    home="/runtime.slice",
)

# The kubelet has no config file. Its flags come from one environment file and several drop-ins.
AKS = SetUp(
    files={
        KUBELET_UNIT: unit(
            Unit=[*AFTER_RUNTIME, "ConditionPathExists=/opt/bin/kubelet"],
            Service=[
                "EnvironmentFile=/etc/default/kubelet",
                "ExecStartPre=sh -c 'mountpoint -q /var/lib/kubelet || mount --bind /var/lib/kubelet $0'"
                " /var/lib/kubelet",
                "ExecStartPre=mount --make-shared /var/lib/kubelet",
                "ExecStart=/opt/bin/kubelet --enable-server \\",
                '    --node-labels="${KUBELET_NODE_LABELS}" \\',
                "    $KUBELET_TLS_BOOTSTRAP_FLAGS $KUBELET_CONFIG_FILE_FLAGS \\",
                "    $KUBELET_CONTAINERD_FLAGS $KUBELET_CGROUP_FLAGS \\",
                "    $KUBELET_FLAGS",
                "Restart=always",
                "SuccessExitStatus=143",
            ],
            Install=AT_BOOT,
        ),
        f"{KUBELET_UNIT}.d/10-cgroupv2.conf": unit(
            Service=['Environment="KUBELET_CGROUP_FLAGS=--cgroup-driver=systemd"']
        ),
        f"{KUBELET_UNIT}.d/10-containerd-base-flag.conf": unit(
            Service=[
                'Environment="KUBELET_CONTAINERD_FLAGS=--runtime-request-timeout=15m'
                ' --runtime-cgroups=/system.slice/containerd.service"'
            ]
        ),
        "/etc/default/kubelet": "KUBELET_NODE_LABELS=agentpool=pool1\n"
        f"KUBELET_FLAGS={NODE_FLAGS} --anonymous-auth=false --authentication-token-webhook=true"
        " --authorization-mode=Webhook --cgroups-per-qos=true --enforce-node-allocatable=pods"
        " --eviction-hard=memory.available<100Mi,nodefs.available<10%,nodefs.inodesFree<5%,pid.available<2000"
        " --kube-reserved=cpu=100m,memory=650Mi,pid=1000 --max-pods=30 --pod-max-pids=-1"
        " --protect-kernel-defaults=true --read-only-port=0 --make-iptables-util-chains=false\n",
    },
    start="systemctl enable --now containerd kubelet",
    kubelet="/opt/bin/kubelet",
)

# On Ubuntu. Each boot writes even the kubelet's unit anew, and no unit orders the kubelet after containerd.
GKE = SetUp(
    files={
        f"{UNITS}/kube-node-configuration.service": boot_step(
            "systemctl restart containerd", GENERATE, "systemctl daemon-reload", "systemctl start kubelet"
        )
    },
    generated={
        KUBELET_UNIT: unit(
            Service=[
                "EnvironmentFile=/etc/default/kubelet",
                "ExecStart=/home/kubernetes/bin/kubelet $KUBELET_OPTS",
                "Restart=always",
            ]
        ),
        "/etc/default/kubelet": f'KUBELET_OPTS="{NODE_FLAGS} {BOOT_LABEL} --max-pods=110'
        " --runtime-cgroups=/system.slice/containerd.service --config /home/kubernetes/kubelet-config.yaml"
        ' --cgroup-driver=systemd"\n',
        "/home/kubernetes/kubelet-config.yaml": kubelet_config(
            cgroupRoot="/",
            evictionHard={**THRESHOLDS, "pid.available": "10%"},
            kubeReserved={"cpu": "70m", "ephemeral-storage": "2Gi", "memory": "768Mi"},
            kernelMemcgNotification=True,
        ),
    },
    start="systemctl enable --now containerd kube-node-configuration",
    kubelet="/home/kubernetes/bin/kubelet",
)

# COS forgets /etc at each reboot, has a read-only /usr, and runs no program from /var.
COS = GKE._replace(
    files={
        **GKE.files,
        "/usr/local/sbin/init": """\
#!/bin/sh -e
mount -t tmpfs tmpfs /media && mkdir /media/upper /media/work && modprobe overlay
mount -t overlay -o lowerdir=/etc,upperdir=/media/upper,workdir=/media/work overlay /etc
mount --bind -o ro /usr /usr
mount --bind -o noexec /var/lib/kubeslice /var/lib/kubeslice
exec /usr/lib/systemd/systemd
""",
    },
    start="mkdir /var/lib/kubeslice; chmod +x /usr/local/sbin/init; ln -sf /usr/local/sbin/init /sbin/init; "
    + GKE.start,
)

# The kubelet starts with the last boot's files, and is restarted once this boot has written its own.
KOPS = SetUp(
    files={
        f"{UNITS}/kops-configuration.service": boot_step(
            GENERATE, "systemctl daemon-reload", "systemctl restart kubelet"
        )
    },
    generated={
        KUBELET_UNIT: unit(
            Unit=["After=containerd.service"],
            Service=[
                "EnvironmentFile=/etc/sysconfig/kubelet",
                'ExecStart=/usr/local/bin/kubelet "$DAEMON_ARGS"',
                "Restart=always",
                "StartLimitInterval=0",
                "KillMode=process",
                "User=root",
            ],
            Install=AT_BOOT,
        ),
        "/etc/sysconfig/kubelet": f'DAEMON_ARGS="{NODE_FLAGS} {BOOT_LABEL}'
        ' --config=/var/lib/kubelet/kubelet.conf"\nHOME="/root"\n',
        "/var/lib/kubelet/kubelet.conf": kubelet_config(
            cgroupRoot="/",
            evictionHard={**THRESHOLDS, "imagefs.available": "10%", "imagefs.inodesFree": "5%"},
            protectKernelDefaults=True,
        ),
    },
    start="systemctl enable --now containerd kops-configuration && systemctl enable kubelet",
    kubelet="/usr/local/bin/kubelet",
)

# The config names the kubelet's cgroup, and the kubelet moves itself there.
KUBESPRAY = SetUp(
    files={
        KUBELET_UNIT: unit(
            Unit=AFTER_RUNTIME,
            Service=[
                "EnvironmentFile=-/etc/kubernetes/kubelet.env",
                "ExecStart=/usr/local/bin/kubelet \\",
                "\t$KUBE_LOG_LEVEL \\",
                "\t$KUBELET_ARGS \\",
                "\t$KUBELET_CLOUDPROVIDER",
                "Restart=always",
            ],
            Install=AT_BOOT,
        ),
        "/etc/kubernetes/kubelet.env": f"""\
KUBE_LOG_LEVEL="--v=2"
KUBELET_ARGS="{NODE_FLAGS} \\
--config=/etc/kubernetes/kubelet-config.yaml \\
--runtime-cgroups=/system.slice/containerd.service \\
 "
KUBELET_CLOUDPROVIDER=""
""",
        "/etc/kubernetes/kubelet-config.yaml": kubelet_config(
            kubeletCgroups="/system.slice/kubelet.service",
            kubeReserved={"cpu": "100m", "memory": "256Mi", "ephemeral-storage": "500Mi", "pid": "1000"},
            systemReserved={"cpu": "500m", "memory": "512Mi", "ephemeral-storage": "500Mi", "pid": "1000"},
            podPidsLimit=-1,
            protectKernelDefaults=True,
        ),
        "/var/lib/kubelet/config.yaml": kubelet_config(maxPods=1),  # kubeadm leaves this, and it is not used.
    },
    start="systemctl enable --now containerd kubelet",
    kubelet="/usr/local/bin/kubelet",
)
