<?xml version='1.0'?>
<unknown_jobs >
    <ST_name>998</ST_name>
    <ST_name>999</ST_name>
</unknown_jobs>
