apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: moveorders.numafit.io
spec:
  group: numafit.io
  scope: Cluster
  names: {kind: MoveOrder, listKind: MoveOrderList, plural: moveorders, singular: moveorder}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Namespace, type: string, jsonPath: .spec.pod.namespace}
    - {name: Pod, type: string, jsonPath: .spec.pod.name}
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: Message, type: string, jsonPath: .status.message}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Moves of running pods that let a waiting pod start. `numafit defrag --apply` writes it.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: What was ordered. The scheduler makes no more moves than these, but may make others.
            type: object
            required: [pod, moves]
            properties:
              pod:
                description: The waiting pod, which stands for its gang.
                type: object
                required: [namespace, name, uid]
                properties: {namespace: &text {type: string}, name: *text, uid: *text}
              unasked: {description: The scheduler's action defrag made it., type: boolean}
              places: &places
                description: Where each waiting pod goes, by UID.
                type: object
                additionalProperties: &place
                  type: object
                  required: [node]
                  properties: {node: *text, cells: {type: array, items: {type: integer}}}
              moves: &moves
                type: array
                maxItems: 64
                items:
                  type: object
                  required: [namespace, name, how, from, to]
                  properties:
                    namespace: *text
                    name: *text
                    uid: *text
                    owner: *text
                    how: {type: string, enum: [evict, repin]}
                    from: *place
                    to: *place
          status:
            description: What the scheduler carries out.
            type: object
            properties:
              phase:
                description: >-
                  Pending orders are taken one at a time, and a stale one is planned again or dropped. While Moving, room
                  is kept for the waiting pod and every replacement, and a new leader goes on from this status. Done means
                  that all are bound. An order is Dropped if the room is taken, or after waiting a minute for a disruption
                  budget, 15 minutes for the pods, or an hour for its turn. The scheduler deletes orders after an hour.
                type: string
                enum: [Pending, Moving, Done, Dropped]
              message: *text
              started: {type: string, format: date-time}
              places: *places
              moves: *moves
