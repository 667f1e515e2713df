#!/bin/sh
# Usage: reset.sh NOTES FILE...
#
# Removes quorumpi, its data and the files that site.yml wrote.
set -eu
notes=$1
shift
set -- "$notes" "$@" /etc/quorumpi /var/lib/quorumpi /run/quorumpi /var/cache/quorumpi-bundle \
    /etc/systemd/system/quorumpi-wire.service.wants

found=
for path in "$@" /usr/bin/quorumpi; do
    [ ! -e "$path" ] || found=yes
done
if [ -z "$found" ]; then
    echo 'nothing to remove'
    exit
fi

interface=$(sed -n 's|^net/ipv4/conf/\(.*\)/ignore_routes.*|\1|p' /etc/sysctl.d/90-quorumpi.conf ||
    true)
restore=:
if [ -e /etc/NetworkManager/system-connections/quorumpi.nmconnection ]; then
    restore='nmcli general reload conf; nmcli connection reload'
elif grep -qs '^Label=quorumpi' /etc/systemd/network/00-quorumpi.network; then
    restore="networkctl reload; ip -4 address flush label quorumpi"
elif [ -e /etc/systemd/network/00-quorumpi.network ]; then
    restore='systemctl restart systemd-networkd.service'
fi

# Removing the package stops the daemons and the containers, and unmounts what they had.
DEBIAN_FRONTEND=noninteractive dpkg --purge quorumpi
if [ -e /etc/systemd/system/quorumpi-wire.service ]; then
    systemctl --quiet disable --now quorumpi-wire.service
fi
ip route flush proto 113
[ ! -e /sys/class/net/pods ] || ip link delete pods
rm -rf --one-file-system "$@"

for setting in ip_forward conf/all/arp_ignore conf/all/arp_announce \
    "conf/$interface/ignore_routes_with_linkdown"; do
    [ ! -e "/proc/sys/net/ipv4/$setting" ] || echo 0 >"/proc/sys/net/ipv4/$setting"
done
echo 1 >/proc/sys/net/ipv4/conf/all/send_redirects
# Whatever the board's own files say of those settings holds again.
/usr/lib/systemd/systemd-sysctl --prefix=/net/ipv4
systemctl daemon-reload
systemctl restart systemd-journald.service
sync

# This connection may be using the address that is about to go, so it is given time to end.
systemd-run --quiet --collect --on-active=5 --timer-property=AccuracySec=100ms sh -c "$restore"
