// Keeps the page current by fetching it again, for as long as somebody can see it.

const PERIOD_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 10000;

/**
 * Replaces the panels that have changed. One that is being read from or tabbed through stays.
 * @param {Document} fresh
 * @returns {void}
 */
function update(fresh) {
  const selection = getSelection();
  for (const panel of fresh.querySelectorAll("main > [id]")) {
    const shown = document.getElementById(panel.id);
    if (!shown || shown.isEqualNode(panel) || shown.querySelector(":focus-visible")) continue;
    if (selection && !selection.isCollapsed && selection.containsNode(shown, true)) continue;
    const scrolled = Array.from(shown.querySelectorAll(".scroll"), (table) => table.scrollTop);
    shown.replaceChildren(...panel.childNodes);
    shown.querySelectorAll(".scroll").forEach((table, index) => table.scrollTo(0, scrolled[index]));
  }
}

/** @returns {Promise<void>} */
async function refresh() {
  const abort = new AbortController();
  setTimeout(() => abort.abort(), PATIENCE_MILLISECONDS);
  const answer = await fetch(location.href, { signal: abort.signal });
  if (!answer.ok) throw new Error(answer.statusText);
  update(new DOMParser().parseFromString(await answer.text(), "text/html"));
}

/**
 * @param {boolean} isLive
 * @returns {void}
 */
function showLink(isLive) {
  const link = document.getElementById("link");
  document.body.classList.toggle("stale", !isLive);
  if (link) link.textContent = isLive ? "live" : "the node does not answer";
}

/** @returns {Promise<void>} */
async function keepRefreshing() {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, PERIOD_MILLISECONDS));
    if (!document.hidden) showLink(await refresh().then(() => true, () => false));
  }
}

keepRefreshing();
