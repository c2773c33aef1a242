# The steps of sandbox.py that run in processes of their own. The first argument names one.
set -u

# supervise CGROUP_NAME HIERARCHY HOME COMMAND...
# Runs COMMAND until standard input closes, and then removes its cgroup and files. The input closes whenever
# the owner exits, so this also cleans up after a SIGKILL.
supervise() {
    name=$1 hierarchy=$2 home=$3
    shift 3
    trap '' HUP INT PIPE TERM
    (trap - HUP INT PIPE TERM && exec "$@") </dev/null >"$home/log" 2>&1 &
    manager=$!
    echo "$manager"
    read -r _
    kill -KILL "$manager"
    wait "$manager"

    # The name is random, so this finds the sandbox's own cgroup and no other.
    cgroup=$(find "$hierarchy" -type d -name "$name" -print -quit)
    tries=0
    while [ -d "$cgroup" ] && [ $((tries += 1)) -le 250 ]; do
        for pid in $(find "$cgroup" -name cgroup.procs -exec cat {} +); do
            [ "$pid" -gt 0 ] && kill -KILL "$pid"
        done
        find "$cgroup" -depth -type d -delete || sleep 0.02
    done
    chmod -R u+rwx "$home"
    rm -rf "$home"
}

# enter CGROUP COMMAND...
# Makes a cgroup and runs COMMAND in it, where there is no systemd to ask for one.
enter() {
    mkdir "$1" && echo $$ >"$1/cgroup.procs" && shift && exec "$@"
}

# isolate COMMAND...
# Runs COMMAND with the machine's /run and cgroup hierarchies hidden. The namespaces must be new already.
isolate() {
    mount -t tmpfs tmpfs /run &&
        mkdir -p /run/systemd/system &&
        mount -t tmpfs tmpfs /sys/fs/cgroup &&
        mount -t cgroup2 cgroup2 /sys/fs/cgroup || return
    # systemd 247 finds the hierarchy's root from PID 1's cgroup, which lies outside this cgroup namespace.
    echo 0::/init.scope >/run/cgroup && mount --bind /run/cgroup /proc/1/cgroup
    exec "$@"
}

"$@"
