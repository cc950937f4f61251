#!/bin/bash
# Builds the guest into $TESTBED_DIR/image: disk, kernel and initrd. Run as `testbed build`.
set -euo pipefail
image=${TESTBED_DIR:?}/image root=$TESTBED_DIR/image/root
for tool in mmdebstrap mkfs.ext4 ssh-keygen systemctl kubelet; do
    command -v $tool > /dev/null || { echo "$tool is not on PATH" >&2; exit 1; }
done
# Paths under $root are deleted below, so stop if an interrupted build left something mounted there.
! grep -qF " $root/" /proc/mounts || { echo "unmount what is left under $root first" >&2; exit 1; }
rm -rf "$image"; mkdir -p "$image"

packages=systemd-sysv,udev,dbus,kmod,procps,iproute2,openssh-server,linux-image-amd64,initramfs-tools,zstd
packages+=,containerd,runc,containernetworking-plugins,busybox-static,numactl
packages+=,python3,python3-grpcio,python3-protobuf,python3-yaml${TESTBED_PACKAGES:+,$TESTBED_PACKAGES}

# The initrd holds only what mounts the root disk: unpacking a full one is slow under emulation.
# An empty TESTBED_MIRROR leaves the choice of mirror to mmdebstrap.
mmdebstrap --variant=minbase --include="$packages" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/sound/*' \
    --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/drivers/gpu/*' \
    --dpkgopt='path-exclude=/usr/lib/modules/*/kernel/drivers/media/*' \
    --dpkgopt=force-unsafe-io \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d" "$1/usr/share/initramfs-tools/modules.d"
        echo MODULES=list > "$1/etc/initramfs-tools/conf.d/testbed"
        printf "virtio_pci\nvirtio_blk\next4\n" > "$1/usr/share/initramfs-tools/modules.d/testbed"' \
    "${TESTBED_SUITE:-trixie}" "$root" ${TESTBED_MIRROR:+"$TESTBED_MIRROR"}

install -m755 "$(command -v kubelet)" "$root/usr/local/bin/kubelet"
cp -L "$root/vmlinuz" "$root/initrd.img" "$image/"
cp "$root"/boot/config-* "$image/kernel.config"

# Two container images made of the static busybox, in `docker save` layout; boot.sh imports them.
work=$image/work; mkdir -p "$work"/layer/{bin,tmp,etc}
cp "$root/usr/bin/busybox" "$work/layer/bin/"
for applet in $("$root/usr/bin/busybox" --list); do [ "$applet" = busybox ] || ln -s busybox "$work/layer/bin/$applet"; done
tar -C "$work/layer" -cf "$work/layer.tar" .
digest=$(sha256sum "$work/layer.tar" | cut -d' ' -f1)
config() { echo '{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/bin"],"Cmd":'"$1"'},
    "rootfs":{"type":"layers","diff_ids":["sha256:'"$digest"'"]}}'; }
config '["sleep","inf"]' > "$work/pause.json"
config '["sh"]' > "$work/busybox.json"
echo '[{"Config":"pause.json","RepoTags":["localhost/pause:1"],"Layers":["layer.tar"]},
       {"Config":"busybox.json","RepoTags":["localhost/busybox:1"],"Layers":["layer.tar"]}]' > "$work/manifest.json"
tar -C "$work" -cf "$root/var/lib/images.tar" manifest.json pause.json busybox.json layer.tar

# At boot the guest mounts the folder that `testbed up` prepared and runs boot.sh from it,
# so changing the guest's setup needs no rebuild.
mkdir -p "$root"/{testbed,share}
cat > "$root/etc/systemd/system/testbed.service" <<'UNIT'
[Service]
Type=oneshot
RemainAfterExit=yes
StandardOutput=journal+console
ExecStart=mount -t 9p -o trans=virtio,msize=262144 testbed /testbed
ExecStart=bash /testbed/boot.sh
[Install]
WantedBy=multi-user.target
UNIT
systemctl --quiet --root="$root" enable testbed.service
systemctl --quiet --root="$root" disable containerd.service
systemctl --quiet --root="$root" mask getty.target apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer
echo node0 > "$root/etc/hostname"
printf '127.0.0.1 localhost\n10.213.0.2 node0\n' > "$root/etc/hosts"
: > "$root/etc/resolv.conf"
rm -f "$root"/etc/apt/sources.list "$root"/etc/ssh/ssh_host_{rsa,ecdsa}_key*
printf 'UsePAM no\nPasswordAuthentication no\n' > "$root/etc/ssh/sshd_config.d/testbed.conf"
ssh-keygen -q -t ed25519 -N '' -C testbed -f "$image/ssh_key"
install -D -m600 "$image/ssh_key.pub" "$root/root/.ssh/authorized_keys"
echo "10.213.0.2 $(cut -d' ' -f1,2 "$root/etc/ssh/ssh_host_ed25519_key.pub")" > "$image/known_hosts"

mkfs.ext4 -q -O ^has_journal -d "$root" "$image/root.partial" 8G
mv "$image/root.partial" "$image/root.img"  # its presence says that the build is complete
rm -rf --one-file-system "$root" "$work"
