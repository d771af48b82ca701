/* The URL is the only state: each control changes it, and the server draws from it. */
(() => {
  let visits = 0;

  /* What the server draws from. The time makes each one a change. */
  function visit(isNews) {
    if (!isNews) visits += 1;
    const keepsGrid = isNews && document.getElementById("grid") !== null;
    return { search: location.search, keeps_grid: keepsGrid, number: visits, time: Date.now() };
  }

  const redraw = (isNews = false) => dash_clientside.set_props("visit", { data: visit(isNews) });

  function isDrawn() {
    const view = document.querySelector(".view");
    return view?.id === `visit-${visits}` && view.dataset.search === location.search;
  }

  /* A query string with some parameters changed. An empty value removes one. */
  function changed(search, changes) {
    const parameters = new URLSearchParams(search);
    for (const [name, value] of Object.entries(changes)) {
      if (value === "" || value == null) parameters.delete(name);
      else parameters.set(name, value);
    }
    return `?${parameters}`;
  }

  /* Moves to a URL without loading the page again. */
  function go(href) {
    const viewOf = (search) => new URLSearchParams(search).get("view");
    if (viewOf(href) !== viewOf(location.search)) scrollTo(0, 0);
    history.pushState(null, "", href);
    redraw();
  }

  /* Puts into the URL what the page already shows, and draws nothing. */
  function amend(changes) {
    const view = document.querySelector(".view");
    if (view && !isDrawn()) return; // the user has moved on
    history.replaceState(null, "", changed(location.search, changes));
    if (view) view.dataset.search = location.search;
  }

  // The cookie has taken over, so a copied address gives the view away but not the token.
  amend({ token: null });
  document.documentElement.dataset.theme = localStorage.getItem("colltrace-theme") ?? "";

  function switchTheme() {
    const root = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    localStorage.setItem("colltrace-theme", root.dataset.theme);
  }

  addEventListener("popstate", () => redraw());

  addEventListener("click", (event) => {
    if (event.target.closest("#theme")) return switchTheme();
    const changes = event.target.closest("button[data-changes]")?.dataset.changes;
    if (changes) return go(changed(location.search, JSON.parse(changes)));
    const target = event.target.closest("a[href^='?'], [data-href], summary");
    const href = target?.getAttribute("href") ?? target?.dataset.href;
    if (!href || event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (target.matches("article") && !getSelection().isCollapsed) return; // the user is copying text
    event.preventDefault();
    if (target.dataset.opener) colltrace.focusNext(target.dataset.opener);
    go(href);
  });

  addEventListener("submit", (event) => {
    event.preventDefault();
    const form = event.target;
    go(changed(location.search, { ...JSON.parse(form.dataset.changes), ...Object.fromEntries(new FormData(form)) }));
  });

  window.colltrace = { ...window.colltrace, visit, redraw, isDrawn, changed, go, amend };
})();
