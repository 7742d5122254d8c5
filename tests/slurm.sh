#!/usr/bin/env bash
# A one-node Slurm on loopback, for tests/test_slurm.py. Needs root, and Debian's slurm-wlm and munge.
#   tests/slurm.sh start DIR    then use it with SLURM_CONF=DIR/slurm.conf
#   tests/slurm.sh stop DIR
set -euo pipefail
[[ $# == 2 ]] || { echo "usage: $0 start|stop DIR" >&2; exit 2; }
mkdir -p "$2"
folder=$(cd "$2" && pwd)
export SLURM_CONF="$folder/slurm.conf"

if [[ $1 == stop ]]; then
  timeout 10 scancel --user root || true
  for daemon in slurmd slurmctld munged; do
    if [[ -f $folder/$daemon.pid ]]; then
      kill "$(<"$folder/$daemon.pid")" || true
      rm -f "$folder/$daemon.pid"
    fi
  done
  exit
fi

mkdir -p "$folder/state" "$folder/spool"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmctldPort=16817
SlurmdPort=16818
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,bf_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=3
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=normal Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
CONF

(umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
munged --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" --pid-file "$folder/munged.pid" \
  --log-file "$folder/munged.log" --seed-file "$folder/munged.seed"
# Slurm listens on the address of the host's name, so give its daemons a name that means loopback.
unshare --uts sh -c 'hostname localhost && slurmctld -c && slurmd -N localhost'
for _ in {1..30}; do
  [[ $(sinfo --noheader --partition normal --format %t) == idle ]] && exit
  sleep 1
done
echo "Slurm did not start; see $folder/*.log" >&2
exit 1
