// Refreshes the live page by patching it in place, so that focus and scroll stay.
"use strict";
{
  const live = document.getElementById("rl-live");
  const refreshing = document.getElementById("rl-refresh");
  const stale = document.getElementById("rl-stale");
  const update = document.getElementById("rl-update");
  const MAX_ROWS = 50;
  let latest = null;
  let width = 0;
  let touch = matchMedia("(pointer: coarse)").matches;

  // A finger gives no warning, so on a touch screen any row in view may be its target.
  function aimedAt() {
    if (live.querySelector("table:hover, table :focus")) return true;
    const inView = (form) => {
      const { top, bottom } = form.getBoundingClientRect();
      return bottom > 0 && top < innerHeight;
    };
    return touch && [...live.querySelectorAll("form")].some(inView);
  }

  function patch(node, next, children) {
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (node.data !== next.data) node.data = next.data;
      return;
    }
    for (const name of node.getAttributeNames()) {
      if (!next.hasAttribute(name) && name !== "style") node.removeAttribute(name);
    }
    for (const { name, value } of next.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    children(node, next);
  }

  function patchFreely(parent, next) {
    const spare = [...parent.childNodes];
    const wanted = [...next.childNodes].map((child) => {
      const at = spare.findIndex((old) => old.nodeName === child.nodeName && old.id === child.id);
      if (at < 0) return child.cloneNode(true);
      const [old] = spare.splice(at, 1);
      patch(old, child, patchFreely);
      return old;
    });
    for (const old of spare) old.remove();
    // Moving an element takes its focus away, so the others move around the one that has it.
    wanted.forEach((child, at) => {
      if (child.contains(document.activeElement)) {
        while (parent.childNodes[at] !== child) parent.childNodes[at].remove();
      } else if (parent.childNodes[at] !== child) {
        parent.insertBefore(child, parent.childNodes[at] ?? null);
      }
    });
  }

  // Figures change, but no section, card, row or button comes, goes or moves.
  function patchHeld(parent, next) {
    if (parent.matches("form")) {
      if (parent.textContent !== next.textContent) update.hidden = false;
    } else if (parent === live || parent.matches("ul, tbody")) {
      const [old, wanted] = [parent, next].map((each) => [...each.children]);
      if (`${old.map((x) => x.id)}` !== `${wanted.map((x) => x.id)}`) update.hidden = false;
      const gone = new Map(old.map((child) => [child.id, child]));
      for (const child of wanted) {
        if (gone.has(child.id)) patch(gone.get(child.id), child, patchHeld);
        // Nothing lies below the last table, so it has room for newcomers.
        else if (parent.matches("#rl-clients tbody") && parent.children.length < MAX_ROWS) {
          parent.append(child.cloneNode(true));
        }
        gone.delete(child.id);
      }
      for (const child of gone.values()) child.classList.add("rl-gone");
    } else if (parent.querySelector("form, tbody") && sameShape(parent, next)) {
      [...parent.children].forEach((child, at) => patch(child, next.children[at], patchHeld));
    } else {
      patchFreely(parent, next);
    }
  }

  const sameShape = (one, other) => one.children.length === other.children.length;

  function draw(held) {
    // Text that wraps differently must not move what is below it.
    const boxes = [...live.querySelectorAll(":scope > :not(table), tr")];
    const heights = boxes.map((box) => (held ? `${box.getBoundingClientRect().height}px` : ""));
    boxes.forEach((box, at) => (box.style.height = heights[at]));
    update.hidden = true;
    (held ? patchHeld : patchFreely)(live, latest);
    live.dispatchEvent(new Event("rl-refreshed"));
  }

  async function refresh() {
    const started = Date.now();
    if (refreshing.checked && !document.hidden) {
      try {
        const options = { redirect: "error", signal: AbortSignal.timeout(10000) };
        const response = await fetch(live.dataset.source + location.search, options);
        if (!response.ok) throw new Error(response.statusText);
        latest = new DOMParser().parseFromString(await response.text(), "text/html").body;
        draw(aimedAt());
        stale.hidden = true;
      } catch {
        stale.hidden = false;
      }
    }
    // Once a second, and never keeping a worker busy for more than half of its time.
    const took = Date.now() - started;
    setTimeout(refresh, Math.max(1000 - took, took));
  }

  document.addEventListener("pointerdown", (event) => (touch = event.pointerType !== "mouse"));
  update.addEventListener("click", () => draw(false));
  new ResizeObserver(([{ contentRect }]) => {
    // Heights that were fixed at another width no longer fit.
    if (contentRect.width === width) return;
    width = contentRect.width;
    for (const box of live.querySelectorAll("[style]")) box.style.height = "";
  }).observe(document.querySelector(".rl-toolbar"));
  setTimeout(refresh, 1000);
}
