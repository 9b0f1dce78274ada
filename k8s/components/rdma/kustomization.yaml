# InfiniBand or RoCE. The pods join the node's network: RoCE takes its addresses from the adapter's
# interface, and Linux shows the ports' counters only there.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Job}
    patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: shakedown
      spec:
        template:
          spec:
            hostNetwork: true
            dnsPolicy: ClusterFirstWithHostNet
            containers:
              - name: shakedown
                env:
                  # A patch puts its variables first, and the next one needs this.
                  - name: JOB_NAME
                  # MetalLB holds 7472 on the nodes where it runs.
                  - name: SHAKEDOWN_RENDEZVOUS
                    value: $(JOB_NAME)-0.shakedown-ranks:17472
                  # NCCL must not fall back to sockets, even where the pod sees no adapter.
                  - name: NCCL_NET
                    value: IB
                # Only root gets an added capability. For any other user, the container runtime
                # itself needs LimitMEMLOCK=infinity.
                securityContext:
                  capabilities:
                    add: [IPC_LOCK]
  # The launcher keeps its own network, or mpirun would take a worker on its node for itself.
  - target: {kind: MPIJob}
    patch: |
      - op: add
        path: /spec/mpiReplicaSpecs/Worker/template/spec/hostNetwork
        value: true
      - op: add
        path: /spec/mpiReplicaSpecs/Worker/template/spec/dnsPolicy
        value: ClusterFirstWithHostNet
      - op: add
        path: /spec/mpiReplicaSpecs/Worker/template/spec/containers/0/securityContext/capabilities/add
        value: [IPC_LOCK]
      - op: add
        path: /spec/mpiReplicaSpecs/Launcher/template/spec/containers/0/env/-
        value: {name: NCCL_NET, value: IB}
      # These have the same address on every node.
      - op: add
        path: /spec/mpiReplicaSpecs/Launcher/template/spec/containers/0/env/-
        value: {name: OMPI_MCA_btl_tcp_if_exclude, value: "lo,docker0,virbr0,kube-ipvs0,nodelocaldns"}
