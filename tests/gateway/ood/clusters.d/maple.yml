---
v2:
  metadata:
    title: "Maple (Université)"
    url: "https://docs.example.org/maple"
  login:
    host: "maple.example.org"
  job:
    adapter: "slurm"
    cluster: "maple"
    bin: "/opt/slurm/bin"
    conf: "/etc/slurm/maple.conf"
    submit_host: "submit.maple.example.org"
    strict_host_checking: false
    copy_environment: true
    bin_overrides:
      sbatch: "/usr/local/bin/site-sbatch"
  acls:
    - adapter: "group"
      groups: ["staff"]
      type: "allowlist"
  batch_connect:
    basic:
      script_wrapper: |
        module purge
        %s
