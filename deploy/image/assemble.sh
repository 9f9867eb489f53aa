#!/usr/bin/env bash
# Lays out the image's files: the binary, the libraries that it links and the CA certificates.
# They are taken from the Debian system that this runs on, as root.
set -euo pipefail
umask 022
(($# == 2)) || { echo "usage: $0 BINARY DIRECTORY" >&2; exit 2; }
binary=$1 root=$2

install -D --strip "$binary" "$root/usr/local/bin/layerhaul"
install -D -m 644 "$(dirname "$0")/../../LICENSE" "$root/usr/share/doc/layerhaul/LICENSE"
ldd "$binary" | grep -o '/[^ ]*' | xargs cp --dereference --parents -t "$root"
cp --dereference --parents -t "$root" /etc/ssl/certs/ca-certificates.crt /etc/os-release

install -d -o 65532 -g 65532 "$root/var/lib/layerhaul"
install -d -m 1777 "$root/tmp"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
printf '%s\n' 'root:x:0:0::/:' 'layerhaul:x:65532:65532::/var/lib/layerhaul:' >"$root/etc/passwd"
printf '%s\n' 'root:x:0:' 'layerhaul:x:65532:' >"$root/etc/group"

# Vulnerability scanners learn the libraries' versions from status.d.
install -d "$root/var/lib/dpkg/status.d"
for package in ca-certificates libc6 libgcc-s1; do
  dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/$package"
  cp --dereference --parents -t "$root" "/usr/share/doc/$package/copyright"
done
