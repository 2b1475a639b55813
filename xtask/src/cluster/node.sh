#!/bin/sh
# node.sh TOOLS FOLDER IMAGE: a one-node Kubernetes cluster, for as long as this script runs.
#
# It must be the first process of new PID, mount, network, UTS, IPC and cgroup namespaces, so that all
# ends with it and no packet leaves. TOOLS holds Kubernetes and etcd. FOLDER holds image.tar, the
# archive of IMAGE, and gets the logs and the file kubeconfig.
set -eu
[ $$ = 1 ] || { echo "run this through: cargo xtask cluster" >&2; exit 2; }
PATH=$1/bin:$PATH:/usr/sbin:/sbin
folder=$2 image=$3
cd "$folder"

# A kubelet would write these settings of the machine's kernel, which no namespace covers. It gets
# plain files with the values that it wants, in a /proc/sys that it cannot change.
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=$(basename "${setting%=*}")
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /sys/fs/cgroup/node
echo 0 >/sys/fs/cgroup/node/cgroup.procs
for place in /run /var/lib /var/log /opt; do mount -t tmpfs tmpfs $place; done
mount --make-shared /run
mount --make-shared /var/lib
mkdir /run/etc /run/etc-work
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work /etc
ip link set lo up
hostname cluster
unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy

mkdir -p /etc/cni/test
echo '{"cniVersion": "0.4.0", "name": "lo", "plugins": [{"type": "loopback"}]}' >/etc/cni/test/lo.conflist
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$image-pause"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/test" }
END
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048 2>/dev/null
cat >kubeconfig <<END
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: "$folder/certs/apiserver.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
protectKernelDefaults: true
makeIPTablesUtilChains: false
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
evictionHard: {memory.available: 100Mi}
END

containerd --config containerd.toml >containerd.log 2>&1 &
etcd --data-dir /var/lib/etcd --unsafe-no-fsync >etcd.log 2>&1 &
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --token-auth-file=tokens.csv \
    --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
    --service-cluster-ip-range=192.0.2.0/24 --allow-privileged --disable-admission-plugins=ServiceAccount \
    --service-account-issuer=test --service-account-key-file=accounts.key \
    --service-account-signing-key-file=accounts.key --kubelet-preferred-address-types=Hostname \
    >apiserver.log 2>&1 &
until ctr version >/dev/null 2>&1; do sleep 0.2; done
ctr --namespace k8s.io images import image.tar >import.log 2>&1
until kubectl --kubeconfig kubeconfig --cache-dir cache get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done
kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port=0 >controllers.log 2>&1 &
kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port=0 >scheduler.log 2>&1 &
kubelet --kubeconfig kubeconfig --config kubelet.yaml --hostname-override=127.0.0.1 >kubelet.log 2>&1 &
wait
