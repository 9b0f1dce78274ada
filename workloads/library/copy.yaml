name: copy
description: Copies from the host, to the host, and between the GPUs of a node
duration: 5s
copy: {}
