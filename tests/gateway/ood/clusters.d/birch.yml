v2:
  login:
    host: birch.example.org
  job:
    adapter: sge
    cluster: birch
    bin: /opt/sge/bin/lx-amd64
    sge_root: /opt/sge
    libdrmaa_path: /opt/sge/lib/lx-amd64/libdrmaa.so
