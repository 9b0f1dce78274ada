# Azure ND H100 v5, after azhpc-images' topology/ndv5-topo.xml. The guest sees only NUMA nodes.
like: h100-infiniband
virtual: true
other_nics: [{network: roce, gigabits: 100}]
