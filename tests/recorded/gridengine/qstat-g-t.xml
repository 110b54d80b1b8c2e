<?xml version='1.0'?>
<job_info  xmlns:xsd="http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas/qstat/qstat.xsd">
  <queue_info>
    <job_list state="running">
      <JB_job_number>9</JB_job_number>
      <JAT_prio>0.25510</JAT_prio>
      <JB_name>running</JB_name>
      <JB_owner>alice</JB_owner>
      <state>r</state>
      <JAT_start_time>2026-12-25T13:19:37</JAT_start_time>
      <queue_name>all.q@vm</queue_name>
      <master>MASTER</master>
      <slots>1</slots>
    </job_list>
    <job_list state="running">
      <JB_job_number>9</JB_job_number>
      <JAT_prio>0.25510</JAT_prio>
      <JB_name>running</JB_name>
      <JB_owner>alice</JB_owner>
      <state>r</state>
      <JAT_start_time>2026-12-25T13:19:37</JAT_start_time>
      <queue_name>all.q@vm</queue_name>
      <master>SLAVE</master>
      <slots>1</slots>
    </job_list>
    <job_list state="running">
      <JB_job_number>10</JB_job_number>
      <JAT_prio>0.25000</JAT_prio>
      <JB_name>array</JB_name>
      <JB_owner>alice</JB_owner>
      <state>r</state>
      <JAT_start_time>2026-12-25T13:19:37</JAT_start_time>
      <queue_name>all.q@vm</queue_name>
      <master>MASTER</master>
      <slots>1</slots>
      <tasks>3</tasks>
    </job_list>
    <job_list state="running">
      <JB_job_number>10</JB_job_number>
      <JAT_prio>0.25000</JAT_prio>
      <JB_name>array</JB_name>
      <JB_owner>alice</JB_owner>
      <state>r</state>
      <JAT_start_time>2026-12-25T13:19:41</JAT_start_time>
      <queue_name>all.q@vm</queue_name>
      <master>MASTER</master>
      <slots>1</slots>
      <tasks>5</tasks>
    </job_list>
    <job_list state="running">
      <JB_job_number>18</JB_job_number>
      <JAT_prio>0.25000</JAT_prio>
      <JB_name>suspended</JB_name>
      <JB_owner>alice</JB_owner>
      <state>s</state>
      <JAT_start_time>2026-12-25T13:19:41</JAT_start_time>
      <queue_name>all.q@vm</queue_name>
      <master>MASTER</master>
      <slots>1</slots>
    </job_list>
  </queue_info>
  <job_info>
  </job_info>
</job_info>
