"""The fields of volumes and of the storage objects."""

from numafit.formats.core.volumes import OLD_CLASS
from numafit.formats.fields.rules import Handling, Part, Unmet, each, keyed, metadata, whole_object
from numafit.model.storage import SELECTED_NODE

_DISK = Part(read="volumeID readOnly", harmless="fsType partition secretRef")
_CLOUD_DISKS = {
    **each(_DISK, "awsElasticBlockStore cinder portworxVolume"),
    "gcePersistentDisk": Part(read="pdName readOnly", harmless="fsType partition"),
    "azureDisk": Part(read="diskURI readOnly", harmless="cachingMode diskName fsType kind"),
}
# kube-scheduler counts none of these against a node's limit, and finds no conflicts among them.
_UNCOUNTED = (
    "azureFile cephfs fc flexVolume flocker glusterfs hostPath nfs photonPersistentDisk quobyte scaleIO storageos "
    "vsphereVolume"
)
_CLAIM_KEYS = keyed(each(Handling.READ, f"{SELECTED_NODE} pv.kubernetes.io/bind-completed {OLD_CLASS}"))
CLAIM_SPEC = Part(
    read="storageClassName accessModes volumeName selector volumeMode volumeAttributesClassName",
    harmless="dataSource dataSourceRef",
    resources=Part(read="requests", harmless="limits"),
)
CLAIM = whole_object(
    keys=_CLAIM_KEYS,
    spec=CLAIM_SPEC,
    status=Part(
        read="phase",
        harmless="accessModes allocatedResourceStatuses allocatedResources capacity conditions "
        "currentVolumeAttributesClassName healthStatus modifyVolumeStatus",
    ),
)
VOLUME = Part(
    read="name",
    harmless=f"{_UNCOUNTED} configMap csi downwardAPI emptyDir gitRepo image projected secret",
    closed=True,
    persistentVolumeClaim=Part(read="claimName", harmless="readOnly"),
    ephemeral=Part(volumeClaimTemplate=Part(metadata=metadata(_CLAIM_KEYS), spec=CLAIM_SPEC)),
    iscsi=Part(
        read="iqn readOnly",
        harmless="chapAuthDiscovery chapAuthSession fsType initiatorName iscsiInterface lun portals "
        "secretRef targetPortal",
    ),
    rbd=Part(read="monitors image pool readOnly", harmless="fsType keyring secretRef user"),
    **_CLOUD_DISKS,
)
PERSISTENT_VOLUME = whole_object(
    keys=keyed(each(Handling.READ, OLD_CLASS)),
    status=Part(read="phase", harmless="lastPhaseTransitionTime message reason"),
    spec=Part(
        read="nodeAffinity storageClassName capacity accessModes volumeMode volumeAttributesClassName",
        harmless=f"{_UNCOUNTED} iscsi local rbd mountOptions persistentVolumeReclaimPolicy",
        closed=True,
        csi=Part(
            read="driver volumeHandle",
            harmless="controllerExpandSecretRef controllerPublishSecretRef fsType nodeExpandSecretRef "
            "nodePublishSecretRef nodeStageSecretRef readOnly volumeAttributes",
        ),
        claimRef=Part(read="name namespace uid", harmless="apiVersion fieldPath kind resourceVersion"),
        **_CLOUD_DISKS,
    ),
)
STORAGE_CLASS = whole_object(
    keys=keyed(
        each(
            Handling.READ,
            "storageclass.kubernetes.io/is-default-class storageclass.beta.kubernetes.io/is-default-class",
        )
    ),
    read="provisioner volumeBindingMode allowedTopologies",
    harmless="allowVolumeExpansion mountOptions parameters reclaimPolicy",
)
CSI_NODE = whole_object(
    harmless="status", spec=Part(drivers=Part(read="name allocatable", harmless="nodeID topologyKeys"))
)
CSI_DRIVER = whole_object(
    spec=Part(
        read="storageCapacity",
        harmless="attachRequired fsGroupPolicy nodeAllocatableUpdatePeriodSeconds podInfoOnMount requiresRepublish "
        "seLinuxMount serviceAccountTokenInSecrets tokenRequests volumeLifecycleModes",
        preventPodSchedulingIfMissing=Unmet("pods may go to a node that lacks the driver; taint nodes until it runs"),
    )
)
STORAGE_CAPACITY = whole_object(read="storageClassName nodeTopology capacity maximumVolumeSize")
VOLUME_ATTACHMENT = whole_object(
    harmless="status",
    spec=Part(read="attacher nodeName", source=Part(read="persistentVolumeName", harmless="inlineVolumeSpec")),
)
