v2:
  job:
    adapter: torque
    host: oak-server.example.org
    lib: /opt/torque 6/lib64
    bin: /opt/torque 6/bin
    custom_bin:
      qsub: /usr/local/bin/site-qsub
