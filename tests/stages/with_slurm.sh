#!/usr/bin/env bash
# Usage: with_slurm.sh PYTHON ARGUMENT...
# Run Python beside a Slurm of two nodes. It needs root, and Debian's slurm-wlm, munge and iproute2.
# All of it lives in namespaces of its own, so the machine's users, files and ports are never touched.
set -euo pipefail
if [ "${1:-}" != --inside ]; then
  exec unshare --mount --net --uts --pid --fork --kill-child --mount-proc "$0" --inside "$@"
fi
shift

mount -t tmpfs none /etc/slurm
mount -t tmpfs -o mode=755 none /run
state=/run/slurm-test
mkdir -p "$state/home" /run/munge
hostname login

# The runs belong to an ordinary user, since root sees hidden partitions.
replace() { cat >"$state/$1" && mount --bind "$state/$1" "/etc/$1"; }
printf '%s\n' "$(cat /etc/passwd)" "researcher:x:54321:54321::$state/home:/bin/sh" | replace passwd
printf '%s\n' "$(cat /etc/group)" "researcher:x:54321:" | replace group
printf '%s\n' "127.0.0.1 localhost" "10.0.0.9 login" "10.0.0."{"1 node1","2 node2"} | replace hosts
kernels=.cache/nclbench/kernels # Any that are compiled already save half a minute.
mkdir -p "$state/home/$kernels"
cp -r "$HOME/$kernels/." "$state/home/$kernels" 2>/dev/null || true
chown -R researcher: "$state/home"

# Python or the clone may lie in a private folder, such as root's home. Cover such a folder with
# an open one that holds only those two.
needed=("$PWD" "$("$1" -c 'import os, sys; print(os.path.realpath(sys.base_prefix))')")
for number in "${!needed[@]}"; do
  mount --mkdir --rbind "${needed[number]}" "$state/needed$number"
done
for number in "${!needed[@]}"; do
  folder=
  IFS=/ read -ra parts <<<"$(dirname "${needed[number]#/}")"
  for part in "${parts[@]}"; do
    folder+=/$part
    if [ -d "$folder" ] && ! runuser -u researcher -- test -x "$folder"; then
      mount -t tmpfs -o mode=755 none "$folder"
    fi
  done
done
for number in "${!needed[@]}"; do
  mount --mkdir --rbind "$state/needed$number" "${needed[number]}"
done
cd "$PWD"

echo "CgroupPlugin=cgroup/v1" >/etc/slurm/cgroup.conf
cat >/etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=$state
SlurmdSpoolDir=$state/%n
SlurmdPidFile=$state/%n.pid
SlurmdLogFile=$state/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
# A requeued job waits this long before it starts again.
AuthInfo=cred_expire=10
SlurmdTimeout=15
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
JobCompType=jobcomp/filetxt
JobCompLoc=$state/ended
NodeName=node[1-2] CPUs=1 RealMemory=16000
PartitionName=other Nodes=ALL Default=YES State=DOWN
PartitionName=work Nodes=ALL Hidden=YES
PartitionName=short Nodes=ALL Hidden=YES MaxTime=1
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF

ip link set lo up
ip link add switch up type bridge
ip address add 10.0.0.9/24 dev switch
mungekey --create --keyfile "$state/key"
munged --force --key-file "$state/key" --log-file "$state/munge.log" --seed-file "$state/seed"
slurmctld -L "$state/controller.log"

# A node has its own network and processes, which all die with the one in $state/NODE.power.
for number in 1 2; do
  node=node$number
  mkdir "$state/$node"
  ip netns add "$node"
  ip link add "$node" up master switch type veth peer name eth0 netns "$node"
  ip -n "$node" address add "10.0.0.$number/24" dev eth0
  ip -n "$node" link set eth0 up
  ip -n "$node" link set lo up
  nsenter --net="/run/netns/$node" unshare --uts --pid --fork --kill-child --mount-proc \
    sh -c "hostname $node; slurmd -D & wait" >/dev/null 2>&1 &
  echo $! >"$state/$node.power"
  disown
done
timeout 120 sh -c 'until [ "$(sinfo -h -p urgent -o %D%T)" = 2idle ]; do sleep 0.2; done' ||
  { tail "$state"/*.log && exit 1; }
"$@"
