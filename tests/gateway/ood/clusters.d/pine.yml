v2:
  job:
    adapter: lsf
    submit_host: pine.example.org
    cluster: pine
    bindir: /opt/lsf/bin
    libdir: /opt/lsf/lib
    envdir: /opt/lsf/conf
    serverdir: /opt/lsf/etc
