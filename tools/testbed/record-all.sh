#!/bin/bash
# Records the files of tests/data/kubelet-truth/: record-all.sh FOLDER [MACHINE...]
# Brings each machine up and down again. A file that already exists is kept.
# The cgroupfs driver is used because it is faster under emulation; admission does not depend on it.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")") out=$(realpath "${1:?output folder}"); shift
[ $# -gt 0 ] || set -- four-nodes memoryless two-nodes
record() {  # NAME SEED POLICY SCOPE [record.py options]
    local file=$out/$machine-$3-$4${1:+-$1}.json
    [ -e "$file" ] || "$here/testbed" host "$here/record.py" "$file" --seed "$2" --policy "$3" --scope "$4" "${@:5}"
}
alpha=(--gate CPUManagerPolicyAlphaOptions)
for machine; do
    case $machine in
        four-nodes)
            "$here/testbed" up --driver cgroupfs --cores 4
            record '' 1 single-numa-node container
            record '' 2 single-numa-node pod
            record '' 3 restricted container
            record '' 5 best-effort container
            record '' 6 best-effort pod
            record full-pcpus 7 single-numa-node container --cpu-option full-pcpus-only --reserved-cpus 0,8
            record devices 8 single-numa-node pod --devices
            record devices 9 restricted container --devices
            record devices-closest 10 best-effort container --devices --topology-option prefer-closest-numa-nodes
            record started 11 single-numa-node container --start --pods 8 --kinds init sidecar
            record across-numa 41 best-effort container --pods 36 --cpu-option distribute-cpus-across-numa \
                --kinds integer multi init --sizes 2 3 5 9 10 11 13 14 17 19 --memory-policy None
            record by-socket 43 restricted container --pods 36 "${alpha[@]}" --cpu-option align-by-socket \
                --kinds integer multi init sidecar --sizes 2 3 5 6 7 8 9 10 12 17 --memory-policy None
            record across-cores 45 single-numa-node container --pods 30 "${alpha[@]}" \
                --cpu-option distribute-cpus-across-cores
            record devices 46 none container --pods 36 --devices
            record across-numa-full-pcpus 42 restricted pod --pods 30 --cpu-option distribute-cpus-across-numa \
                --cpu-option full-pcpus-only --kinds integer multi --sizes 2 4 9 10 10 12 14 18 20 --memory-policy None
            record by-socket 44 best-effort container --pods 30 "${alpha[@]}" --cpu-option align-by-socket
            record closest 48 restricted container --pods 30 --topology-option prefer-closest-numa-nodes \
                --kinds integer --sizes 2 3 5 9 9 10 11 12 15 --memory-policy None
            record pod-level 49 single-numa-node pod --pods 30 --devices --kinds podlevel integer multi ;;
        memoryless)
            "$here/testbed" up --driver cgroupfs --cores 4 --memoryless 1
            record '' 21 single-numa-node container --pods 50
            record no-memory-manager 23 single-numa-node pod --pods 40 --memory-policy None ;;
        two-nodes)
            "$here/testbed" up --driver cgroupfs --cores 4 --nodes 2 --memory 4096
            record uncore 33 single-numa-node container --pods 50 --cpu-option prefer-align-cpus-by-uncorecache
            record uncore-large 34 best-effort container --pods 30 --cpu-option prefer-align-cpus-by-uncorecache \
                --kinds integer --sizes 1 2 3 4 6 8 8 9 10 12 16 17 20 --memory-policy None
            record strict-reservation 47 restricted container --pods 30 --cpu-option strict-cpu-reservation \
                --kube-reserved-cpu 2500m ;;
        *) echo "unknown machine: $machine" >&2; exit 2 ;;
    esac
    "$here/testbed" down
done
