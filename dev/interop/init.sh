#!/busybox sh
# shellcheck shell=sh
# The guest's first process. It borrows the host's /usr and the staged build, and starts the agent.
# The kernel's command line gives $stage.
set -e
trap '/busybox poweroff -f' EXIT

share() {
  /busybox mkdir -p "$2"
  /busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=262144 "$1" "$2"
}

/busybox mkdir -p /dev /proc /sys /tmp /run /var /root
/busybox chmod 755 / # DPDK loads no driver from below a folder that anyone may write.
/busybox mount -t devtmpfs dev /dev
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sys /sys
/busybox mkdir /dev/shm
/busybox ln -s /proc/self/fd /dev/fd
/busybox ln -s /run /var/run
for module in /modules/*; do /busybox insmod "$module"; done

share usr /usr
share stage "${stage:?}"
for folder in bin sbin lib lib64; do /busybox ln -s "usr/$folder" "/$folder"; done
/busybox cp -r "$stage/etc" /etc

export PATH="$stage/bin:/usr/sbin:/usr/bin" HOME=/root LC_ALL=C
cd /tmp
/usr/bin/python3 -I -S "$stage/source/dev/interop/agent.py"
