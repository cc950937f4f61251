# There is no status subresource: the agent changes the machine and its report in one write.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodetopologies.numafit.io
spec:
  group: numafit.io
  scope: Cluster
  names: {kind: NodeTopology, listKind: NodeTopologyList, plural: nodetopologies, singular: nodetopology, shortNames: [ntopo]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: CPU manager, type: string, jsonPath: .spec.kubelet.cpuManagerPolicy}
    - {name: Topology policy, type: string, jsonPath: .spec.kubelet.topologyManagerPolicy}
    - {name: Enforcement, type: string, jsonPath: .status.agent.enforcement}
    - {name: Halted, type: string, jsonPath: .status.agent.halted, priority: 1}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: The hardware and kubelet settings of the node of the same name, and what its pods hold.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: The machine. Ids are the kernel's and may have gaps. CPU lists are written as "0-3,8".
            type: object
            required: [cells]
            properties:
              cells:
                description: The NUMA nodes, each with its id and online CPUs.
                type: array
                minItems: 1
                maxItems: 1024
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [id]
                items:
                  type: object
                  required: [id]
                  properties:
                    id: &cell {type: integer, minimum: 0, maximum: 32767}
                    cpus: &list
                      x-kubernetes-int-or-string: true
                      pattern: '^\s*([0-9]+\s*(-\s*[0-9]+\s*)?(,\s*[0-9]+\s*(-\s*[0-9]+\s*)?)*)?$'
                    memory:
                      description: A quantity that includes the hugepages. Absent means unknown, and 0 a cell with no memory.
                      x-kubernetes-int-or-string: true
                    hugepages:
                      description: The count of pages, by page size.
                      type: object
                      additionalProperties: &amount {type: integer, format: int64, minimum: 0}
                    distances:
                      description: The distance to each cell, by id.
                      type: object
                      additionalProperties: *amount
              cores:
                description: The threads of each core. Absent means one thread a core.
                type: array
                items: *list
              sockets:
                description: The CPUs of each socket. Absent means one socket a cell.
                type: array
                items: *list
              l3:
                description: The CPUs that share each L3 cache. Absent means unknown.
                type: array
                items: *list
              isolated:
                <<: *list
                description: The kernel's isolcpus.
              coreTypes:
                description: The kinds of core on a hybrid chip, fastest first.
                type: array
                items:
                  type: object
                  required: [name, cpus]
                  properties:
                    name: {type: string}
                    cpus: *list
              pci:
                description: The PCI devices that the hardware has. Vendor, device and class are in hex.
                type: array
                items:
                  type: object
                  required: [address]
                  properties:
                    address: {type: string}
                    cell: {type: integer, description: Absent or -1 means no affinity.}
                    vendor: {type: string}
                    device: {type: string}
                    class: {type: string}
                    path: &path
                      description: The root complex, then the bridges from the top down. Absent means unknown.
                      type: array
                      maxItems: 256
                      items: &name {type: string, minLength: 1}
              links: &links
                description: Groups of PCI devices with a direct link between all of them. In a mesh, a device is in several.
                type: array
                items:
                  type: object
                  required: [kind, addresses]
                  properties:
                    kind: *name
                    addresses: {type: array, items: *name}
              devices:
                description: The units of extended resources that pods can ask for. One without cells has no affinity.
                type: array
                items:
                  type: object
                  required: [resource, id]
                  properties:
                    resource: {type: string}
                    id: {x-kubernetes-int-or-string: true}
                    cells: {type: array, items: {type: integer}}
                    healthy: {type: boolean}
                    address: {type: string, description: Of its PCI device. Only pictures use it.}
              kubelet:
                description: KubeletConfiguration's own keys and defaults. Keys that do not bear on placement are ignored.
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  cpuManagerPolicy: {type: string}
                  cpuManagerPolicyOptions: &options {type: object, x-kubernetes-preserve-unknown-fields: true}
                  memoryManagerPolicy: {type: string}
                  topologyManagerPolicy: {type: string}
                  topologyManagerScope: {type: string}
                  topologyManagerPolicyOptions: *options
                  reservedSystemCPUs: *list
                  reservedMemory:
                    type: array
                    items:
                      type: object
                      properties:
                        numaNode: *cell
                        # Untyped, because `cpu: 0.5` is neither an integer nor a string.
                        limits: &quantities {type: object, additionalProperties: {x-kubernetes-preserve-unknown-fields: true}}
                  kubeReserved: *quantities
                  systemReserved: *quantities
                  evictionHard: *quantities
                  featureGates: {type: object, additionalProperties: {type: boolean}}
                  maxPods: {type: integer}
          status:
            description: The agent's report, which is written whole and only when something has changed.
            type: object
            properties:
              bootId: {type: string, description: The boot that the report describes.}
              kubeletVersion: {type: string, description: 'As the Node gives it, such as v1.34.3.'}
              agent:
                description: Present if an agent published the report. Its heartbeat is then expected.
                type: object
                properties:
                  version: {type: string}
                  enforcement: {type: string, description: 'nri, cgroup, or empty where the agent only reports.'}
                  halted: {type: string, description: Why the agent has stopped enforcing.}
                  followsDevices: {type: boolean, description: The agent applies a placement's alternatives.}
                  features: {type: array, items: {type: string}, description: 'What else it can do: repin, borrow, lend, interrupts.'}
                  warnings: {type: array, items: {type: string}}
              pods:
                description: What each admitted pod that has not ended holds, by UID. Force-deleted pods that still run count.
                type: object
                additionalProperties:
                  type: object
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                    containers: &containers
                      type: object
                      additionalProperties:
                        type: object
                        properties:
                          cpus: *list
                          exclusive: {type: boolean}
                          mems: *list
                          followsPool: {type: boolean}
                          memory:
                            description: The allocations of the kubelet's memory manager.
                            type: array
                            items:
                              type: object
                              required: [resource, bytes, cells]
                              properties:
                                resource: {type: string}
                                bytes: *amount
                                cells: {type: array, minItems: 1, items: *cell}
                          devices:
                            description: Device ids, by resource.
                            type: object
                            additionalProperties: {type: array, items: {type: string}}
                    initContainers: *containers
                    revision: {type: integer, minimum: 0, description: Of the placement that is wholly in force.}
              conflicts:
                description: The placements that the agent does not enforce.
                type: array
                items:
                  type: object
                  required: [uid, message]
                  properties:
                    uid: {type: string}
                    message: {type: string}
                    incumbent: {type: string, description: The UID of the pod that holds the CPUs.}
              memoryManager:
                description: The books of the kubelet's memory manager, by cell id.
                type: object
                additionalProperties:
                  type: object
                  required: [group, free]
                  properties:
                    group: {type: array, items: *cell}
                    free: {type: object, additionalProperties: *amount}
              pcie:
                description: The paths, links and addresses that the agent found. Those in the spec win.
                type: object
                properties:
                  paths: {type: object, description: By PCI address., additionalProperties: *path}
                  links: *links
                  addresses: {type: object, description: By the id of a unit., additionalProperties: {type: string}}
              spareMillicores:
                description: The CPU that borrowers had or could have had in the last minute, where a pod lends or borrows.
                type: integer
                minimum: 0
              unplanned:
                description: Unreclaimable bytes in use beyond what is charged, by cell id and resource. Memory is measured every 30 s, in steps of about 1/64 of the cell and at least 64Mi.
                type: object
                additionalProperties: {type: object, additionalProperties: *amount}
