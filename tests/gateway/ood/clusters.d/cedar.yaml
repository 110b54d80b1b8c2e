v2:
  login:
    host: cedar.example.org
  job:
    adapter: pbspro
    host: cedar-server.example.org
    exec: /opt/pbs/
    qstat_factor: 0.2
