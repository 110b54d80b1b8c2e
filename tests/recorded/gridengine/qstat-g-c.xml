<?xml version='1.0'?>
<job_info  xmlns:xsd="http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas/qstat/qstat.xsd">
  <cluster_queue_summary>
    <name>all.q</name>
    <load>6.33814</load>
    <used>5</used>
    <resv>0</resv>
    <available>3</available>
    <total>8</total>
    <temp_disabled>0</temp_disabled>
    <manual_intervention>0</manual_intervention>
  </cluster_queue_summary>
  <cluster_queue_summary>
    <name>closed.q</name>
    <load>6.33814</load>
    <used>0</used>
    <resv>0</resv>
    <available>0</available>
    <total>8</total>
    <temp_disabled>0</temp_disabled>
    <manual_intervention>8</manual_intervention>
  </cluster_queue_summary>
</job_info>
