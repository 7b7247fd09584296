// Shows one minute of a chart: the one under the pointer, or the one that the arrow keys chose.
"use strict";
{
  const live = document.getElementById("rl-live");
  const readout = document.getElementById("rl-readout");
  const LAST = 59;
  let chart = null;
  let minute = LAST;

  function show(which, at = minute) {
    chart = which?.isConnected ? which : null;
    minute = Math.min(Math.max(at, 0), LAST);
    readout.hidden = !chart;
    if (!chart) return;
    const write = (node, text) => node.textContent === text || (node.textContent = text);
    write(readout.querySelector("strong"), chart.dataset.times.split(" ")[minute]);
    for (const { dataset } of chart.querySelectorAll("[data-counts]")) {
      const count = Number(dataset.counts.split(" ")[minute]);
      const line = readout.querySelector(`[data-outcome=${dataset.outcome}]`);
      write(line.firstChild, count.toLocaleString(document.documentElement.lang || undefined));
      line.hidden = !count && dataset.outcome !== "admitted";
    }
    const inGap = chart.dataset.gaps.split(" ").includes(String(minute));
    readout.querySelector("[data-when=gap]").hidden = !inGap;
    readout.querySelector("[data-when=running]").hidden = minute !== LAST;

    // It hangs below the plot, from a line that crosses the chosen bar.
    const plot = chart.querySelector(".rl-plot").getBoundingClientRect();
    const x = plot.left + (plot.width * (minute + 0.4)) / (LAST + 1);
    const room = document.documentElement.clientWidth - readout.offsetWidth - 4;
    const left = Math.max(Math.min(x - readout.offsetWidth / 2, room), 4);
    readout.style.left = `${left}px`;
    readout.style.top = `${plot.bottom + 4}px`;
    readout.style.setProperty("--rl-line", `${x - left - 1}px`);
  }

  function point(event) {
    const under = event.target.closest(".rl-chart");
    if (!under) return show(focused());
    const plot = under.querySelector(".rl-plot").getBoundingClientRect();
    show(under, Math.floor(((event.clientX - plot.left) / plot.width) * (LAST + 1)));
  }

  const focused = () => live.querySelector(".rl-chart:focus-visible");

  document.addEventListener("pointermove", point);
  document.addEventListener("pointerdown", point);
  document.addEventListener("scroll", () => show(chart), { passive: true });
  live.addEventListener("rl-refreshed", () => show(chart));
  live.addEventListener("focusin", () => focused() && show(focused(), LAST));
  live.addEventListener("focusout", (event) => event.target === chart && show(null));
  live.addEventListener("keydown", (event) => {
    if (event.key === "Escape") show(null);
    const to = { ArrowLeft: minute - 1, ArrowRight: minute + 1, Home: 0, End: LAST }[event.key];
    if (to === undefined || !event.target.matches(".rl-chart")) return;
    event.preventDefault();
    show(event.target, to);
  });
}
