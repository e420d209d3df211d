// Experiments, each with a plot of its trials' values and of the best so far.

import { html, svg } from "./dom.js";
import { empty } from "./panels.js";

const TONES = { Succeeded: "good", Failed: "bad", Invalid: "bad" };
const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [360, 110, 52, 8, 20];
const MOST_SHOWN = 50;
const MOST_DOTS = 300;

const short = (value) => String(Number(value.toPrecision(4)));

export function experiments(all) {
  if (!all.length) return empty("There are no experiments.");
  const running = (experiment) => experiment.state === "Running";
  const shown = all.toSorted((a, b) => running(b) - running(a)).slice(0, MOST_SHOWN);
  return [
    html("ul", {}, shown.map(card)),
    all.length > MOST_SHOWN && empty(`And ${all.length - MOST_SHOWN} more: see muster status.`),
  ];
}

function card(experiment) {
  const { namespace, name, state, finished, max_trials, best_value } = experiment;
  const parameters = Object.entries(experiment.best_parameters).map((pair) => pair.join(" = "));
  const progress = `${finished}${max_trials ? ` of ${max_trials}` : ""} trials finished, ` +
    `${experiment.running} running, ${experiment.failed} failed`;
  return html("li", { class: "experiment" },
    html("div", {},
      html("h3", {}, `${namespace}/${name} `, html("span", { class: `tag ${TONES[state] ?? ""}` }, state)),
      html("p", { class: "prose" }, [experiment.algorithm, progress].filter(Boolean).join(": ")),
      best_value !== null && html("p", {},
        `Best ${experiment.metric} `, html("b", {}, short(best_value)), `, by ${experiment.best_trial}`),
      html("p", { class: "prose" }, parameters.join(", ")),
      TONES[state] === "bad" && html("p", { class: "problem" }, experiment.message)),
    experiment.values.length > 0 && plot(experiment));
}

function plot({ values, maximize, metric }) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const x = (index) => LEFT + 6 + ((WIDTH - LEFT - 12) * index) / Math.max(values.length - 1, 1);
  const y = (value) => TOP + (HEIGHT - TOP - BOTTOM) * (high > low ? (high - value) / (high - low) : 0.5);
  let best = values[0], path = `M${x(0)} ${y(best)}`;
  values.forEach((value, index) => {
    if (maximize ? value > best : value < best) path += `H${x(index)}V${y((best = value))}`;
  });
  const stride = Math.ceil(values.length / MOST_DOTS);
  const label = `${metric} of ${values.length} trials, from ${short(low)} to ${short(high)}`;
  return svg("svg", { class: "plot", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    [...new Set([low, high])].flatMap((value) => [
      svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 6, y: y(value) + 3, "text-anchor": "end" }, short(value)),
    ]),
    svg("text", { x: LEFT, y: HEIGHT - 4 }, "trial 1"),
    svg("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, `trial ${values.length}`),
    values.map((value, index) =>
      index % stride === 0 && svg("circle", { cx: x(index), cy: y(value), r: 2.5 })),
    svg("path", { d: `${path}H${x(values.length - 1)}` }));
}
