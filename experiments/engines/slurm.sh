#!/usr/bin/env bash
# Starts a one-node SLURM with accounting, which submitit needs, and prints the SLURM_CONF to export.
# Run it as root on a machine that you can spare, after: apt-get install slurm-wlm slurmdbd mariadb-server munge
set -euo pipefail
folder=$(mktemp -d) && chmod 755 "$folder" && cd "$folder"
export SLURM_CONF=$folder/slurm.conf

cat > slurm.conf <<CONF
ClusterName=one
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=20
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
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
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
KillWait=5
ReturnToService=2
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$folder/munge.socket
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=8
PartitionName=main Nodes=ALL Default=YES
CONF
cat > slurmdbd.conf <<CONF
DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=root
AuthInfo=socket=$folder/munge.socket
PidFile=$folder/slurmdbd.pid
LogFile=$folder/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=33061
CONF
chmod 600 slurmdbd.conf

mungekey --keyfile "$folder/munge.key"
munged --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" --pid-file "$folder/munged.pid" \
    --log-file "$folder/munged.log" --seed-file "$folder/munged.seed"
mariadb-install-db --no-defaults --user=root --datadir="$folder/db" > db.log
mariadbd --no-defaults --user=root --datadir="$folder/db" --socket="$folder/db.socket" --pid-file="$folder/db.pid" \
    --bind-address=127.0.0.1 --port=33061 --skip-grant-tables >> db.log 2>&1 &
until mariadb-admin --socket="$folder/db.socket" ping >> db.log 2>&1; do sleep 1; done
slurmdbd
until sacctmgr --immediate add cluster one >> db.log 2>&1; do sleep 1; done
slurmctld
slurmd
echo "export SLURM_CONF=$SLURM_CONF  # to stop it: kill \$(cat $folder/*.pid)"
