<?xml version='1.0'?>
<message  xmlns:xsd="http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas/qstat/message.xsd">
  <element>
    <SME_message_list>
      <element>
        <MES_job_number_list>
          <ulong_sublist>
            <ULNG_value>11</ULNG_value>
          </ulong_sublist>
        </MES_job_number_list>
        <MES_message_number>24</MES_message_number>
        <MES_message>Jobs can not run because available slots combined under PE are not in range of job</MES_message>
      </element>
      <element>
        <MES_job_number_list>
          <ulong_sublist>
            <ULNG_value>6</ULNG_value>
          </ulong_sublist>
          <ulong_sublist>
            <ULNG_value>8</ULNG_value>
          </ulong_sublist>
        </MES_job_number_list>
        <MES_message_number>32</MES_message_number>
        <MES_message>Jobs dropped because of error state</MES_message>
      </element>
      <element>
        <MES_job_number_list>
          <ulong_sublist>
            <ULNG_value>7</ULNG_value>
          </ulong_sublist>
          <ulong_sublist>
            <ULNG_value>12</ULNG_value>
          </ulong_sublist>
          <ulong_sublist>
            <ULNG_value>15</ULNG_value>
          </ulong_sublist>
          <ulong_sublist>
            <ULNG_value>16</ULNG_value>
          </ulong_sublist>
          <ulong_sublist>
            <ULNG_value>17</ULNG_value>
          </ulong_sublist>
          <ulong_sublist>
            <ULNG_value>10</ULNG_value>
          </ulong_sublist>
        </MES_job_number_list>
        <MES_message_number>33</MES_message_number>
        <MES_message>Jobs dropped because of hold state</MES_message>
      </element>
      <element>
        <MES_job_number_list>
          <ulong_sublist>
            <ULNG_value>14</ULNG_value>
          </ulong_sublist>
        </MES_job_number_list>
        <MES_message_number>31</MES_message_number>
        <MES_message>Jobs can not run because execution time not reached</MES_message>
      </element>
      <element>
        <MES_job_number_list>
          <ulong_sublist>
            <ULNG_value>13</ULNG_value>
          </ulong_sublist>
        </MES_job_number_list>
        <MES_message_number>35</MES_message_number>
        <MES_message>Job dropped because of job dependencies</MES_message>
      </element>
      <element>
        <MES_job_number_list>
          <ulong_sublist>
            <ULNG_value>10</ULNG_value>
          </ulong_sublist>
        </MES_job_number_list>
        <MES_message_number>45</MES_message_number>
        <MES_message>Not all array tasks may be started due to &apos;max_aj_instances&apos;</MES_message>
      </element>
    </SME_message_list>
    <SME_global_message_list>
      <element>
        <MES_message_number>39</MES_message_number>
        <MES_message>queue instance &quot;closed.q@vm&quot; dropped because it is disabled</MES_message>
      </element>
    </SME_global_message_list>
  </element>
</message>
