// Refreshes the live page by patching it in place, so that focus, scroll and choices stay.
"use strict";
{
  const live = document.getElementById("rl-live");
  const refreshing = document.getElementById("rl-refresh");
  const stale = document.getElementById("rl-stale");

  function patch(node, next) {
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (node.data !== next.data) node.data = next.data;
      return;
    }
    for (const name of node.getAttributeNames()) {
      if (!next.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of next.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    if (node.tagName !== "SELECT") patchChildren(node, next);
  }

  // Rows do not move under a pointer or the focus: a click must hit the client it was meant for.
  function patchHeld(parent, next) {
    const gone = new Map([...parent.children].map((row) => [row.id, row]));
    for (const row of [...next.children]) {
      if (gone.has(row.id)) patch(gone.get(row.id), row);
      else if (parent.children.length < 50) parent.append(row);
      gone.delete(row.id);
    }
    for (const row of gone.values()) row.classList.add("rl-gone");
  }

  function patchChildren(parent, next) {
    if (parent.matches("tbody, ul") && parent.querySelector("form:hover, :focus")) {
      return patchHeld(parent, next);
    }
    const spare = [...parent.childNodes];
    const wanted = [...next.childNodes].map((child) => {
      const at = spare.findIndex((old) => old.nodeName === child.nodeName && old.id === child.id);
      if (at < 0) return child;
      const [old] = spare.splice(at, 1);
      patch(old, child);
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

  async function refresh() {
    const started = Date.now();
    if (refreshing.checked && !document.hidden) {
      try {
        const options = { redirect: "error", signal: AbortSignal.timeout(10000) };
        const response = await fetch(live.dataset.source + location.search, options);
        if (!response.ok) throw new Error(response.statusText);
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        patchChildren(live, page.body);
        stale.hidden = true;
      } catch {
        stale.hidden = false;
      }
    }
    // Once a second, and never keeping a worker busy for more than half of its time.
    const took = Date.now() - started;
    setTimeout(refresh, Math.max(1000 - took, took));
  }

  setTimeout(refresh, 1000);
}
