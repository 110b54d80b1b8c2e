import { useQuery } from "@apollo/client/react";
import {
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  type ChartConfiguration,
  Legend,
  LinearScale,
  Tooltip,
} from "chart.js";
import { useEffect, useRef } from "react";
import { JobLink } from "./address";
import { Failure } from "./Banner";
import { every } from "./client";
import { amount, count, duration, known, percent } from "./format";
import { type JobFilter, UsageDocument, type UsageQuery } from "./generated/operations";

Chart.register(BarController, BarElement, CategoryScale, LinearScale, Legend, Tooltip);
// Greys that read on both the light and the dark page.
Object.assign(Chart.defaults, {
  color: "#7a869a",
  borderColor: "#7a869a33",
  animation: false,
  maintainAspectRatio: false,
});

const COLOURS = ["#3b6fe0", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8e6bd6", "#8490a3"];
const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

type Report = NonNullable<UsageQuery["jobHistory"]>;
const accountName = (key?: string | null) => key ?? "No account";

export function Usage({ weeks, filter }: { weeks: Date[]; filter: JobFilter }) {
  const variables = { since: weeks[0]!.toISOString(), filter, timeZone };
  const { data, previousData, error } = useQuery(UsageDocument, { variables, ...every(30) });
  const report = (data ?? previousData)?.jobHistory;
  if (!report) return error ? <Failure error={error} /> : <p className="muted">Adding up the hours…</p>;

  const all = report.all[0];
  return (
    <div className="panels" aria-busy={!data}>
      <Failure error={error} />
      <ul className="card figures wide" aria-label="Totals">
        <li>
          Jobs and array tasks <strong>{known(all?.jobCount || (report.complete ? 0 : null), count)}</strong>
        </li>
        <li>
          CPU hours <strong>{known(all?.cpuHours, amount)}</strong>
        </li>
        <li>
          GPU hours <strong>{known(all?.gpuHours, amount)}</strong>
        </li>
        <li>
          CPU efficiency <strong>{known(all?.cpuEfficiency, percent)}</strong>
        </li>
        {!report.complete && <li className="failure">These totals lack some jobs.</li>}
      </ul>
      <BarChart title="CPU hours by week and account" {...hoursChart(report, weeks)} />
      <BarChart title="CPU efficiency of the largest accounts, %" {...efficiencyChart(report)} />
      <section className="card wide">
        <h2>The most wasteful jobs</h2>
        <table aria-label="The most wasteful jobs">
          <thead>
            <tr>
              <th>Job</th>
              <th>Name</th>
              <th className="middling">Owner</th>
              <th className="number middling">CPUs</th>
              <th className="number middling">Time</th>
              <th className="number">Used</th>
              <th className="number">Idle hours</th>
            </tr>
          </thead>
          <tbody>
            {report.nodes
              .filter((job) => job.usage?.idleCpuHours)
              .map((job) => (
                <tr key={job.id}>
                  <td className="id">
                    <JobLink id={job.id} />
                  </td>
                  <td className="name">
                    <bdi>{job.name}</bdi>
                  </td>
                  <td className="middling">{job.owner}</td>
                  <td className="number middling">{job.cpus}</td>
                  <td className="number middling">{known(job.elapsedSeconds, duration)}</td>
                  <td className="number">{known(job.usage?.cpuEfficiency, percent)}</td>
                  <td className="number">{known(job.usage?.idleCpuHours, amount)}</td>
                </tr>
              ))}
          </tbody>
        </table>
      </section>
    </div>
  );
}

type Bars = Pick<ChartConfiguration<"bar", (number | null)[], string>, "data" | "options">;

/** The largest accounts have a colour each, and the rest share the last. */
function hoursChart(report: Report, weeks: Date[]): Bars {
  const largest = report.accounts.map(({ keys }) => keys[0]);
  const days = weeks.map((monday) => monday.toLocaleDateString("sv")); // As in the keys: 2030-01-07.
  const datasets = [...largest.map(accountName), "Others"].map((label, at) => ({
    label,
    backgroundColor: COLOURS[at],
    data: days.map((): number | null => null),
  }));
  for (const { keys, cpuHours } of report.weeks) {
    const at = days.indexOf(keys[0]!);
    const { data } = datasets[largest.includes(keys[1]) ? largest.indexOf(keys[1]) : largest.length]!;
    if (cpuHours !== null && at >= 0) data[at] = (data[at] ?? 0) + cpuHours;
  }
  return {
    data: {
      labels: weeks.map((monday) => monday.toLocaleDateString(undefined, { month: "short", day: "numeric" })),
      datasets: datasets.filter(({ data }) => data.some((hours) => hours !== null)),
    },
    options: {
      scales: { x: { stacked: true }, y: { stacked: true } },
      plugins: { legend: { labels: { boxWidth: 12 } } },
    },
  };
}

function efficiencyChart({ accounts }: Report): Bars {
  const data = accounts.map(({ cpuEfficiency }) => cpuEfficiency && 100 * cpuEfficiency);
  return {
    data: {
      labels: accounts.map(({ keys }) => accountName(keys[0])),
      datasets: [{ label: "Used", data, backgroundColor: COLOURS }],
    },
    options: { indexAxis: "y", scales: { x: { suggestedMax: 100 } }, plugins: { legend: { display: false } } },
  };
}

function BarChart({ title, data, options }: { title: string } & Bars) {
  const canvas = useRef<HTMLCanvasElement>(null);
  useEffect(() => {
    const chart = new Chart(canvas.current!, { type: "bar", data, options });
    return () => chart.destroy();
  }, [JSON.stringify(data)]);
  return (
    <section className="card" aria-label={title}>
      <h2>{title}</h2>
      <div className="chart">
        {/* What a canvas holds is read by screen readers, in place of the picture. */}
        <canvas ref={canvas}>
          {data.datasets.map(({ label, data: values }, at) => (
            <p key={at}>
              {label}: {values.map((value, column) => `${data.labels![column]} ${known(value, amount)}`).join("; ")}
            </p>
          ))}
        </canvas>
      </div>
    </section>
  );
}
