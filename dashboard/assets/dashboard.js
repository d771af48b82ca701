/* Navigation. The URL is the only state: each control changes it, and the server draws from it. */
(() => {
  const MISSED_POLLS = 4; // then the server counts as gone
  let visits = 0;

  /* What the server draws from. The time makes each one a change. */
  function visit(isNews) {
    if (!isNews) visits += 1;
    return { search: location.search, is_news: isNews, number: visits, time: Date.now() };
  }

  const redraw = (isNews = false) => dash_clientside.set_props("visit", { data: visit(isNews) });
  const isDrawn = () => document.querySelector(".view")?.dataset.search === location.search;

  /* A query string with some parameters changed. An empty value removes one. */
  function withParameters(search, changes) {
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
    history.replaceState(null, "", withParameters(location.search, changes));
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
    const target = event.target.closest("a[href^='?'], [data-href], summary");
    const href = target?.getAttribute("href") ?? target?.dataset.href;
    if (!href || event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (target.dataset.href && !getSelection().isCollapsed) return; // the user is copying text
    event.preventDefault();
    go(href);
  });

  addEventListener("submit", (event) => {
    event.preventDefault();
    go(withParameters(event.target.dataset.base, Object.fromEntries(new FormData(event.target))));
  });

  /* Whether the user is typing, choosing, dragging or selecting. */
  const isInUse = () =>
    document.querySelector("form:focus-within, .choice [aria-expanded=true], .js-plotly-plot:active, .dragcover") ||
    !getSelection().isCollapsed;

  window.dash_clientside = {
    ...window.dash_clientside,
    colltrace: {
      begin: () => visit(false),

      /* Asks for news, unless drawing it would take something out of the user's hands. */
      poll(tick, asked, answered) {
        document.body.classList.toggle("lost", asked - answered >= MISSED_POLLS);
        return document.hidden || isInUse() ? dash_clientside.no_update : asked + 1;
      },

      /* Follows the link that was chosen from a drop-down list. */
      choose() {
        const [change, ...others] = dash_clientside.callback_context.triggered;
        const isNew = change?.value && !document.querySelector(`[data-chosen="${CSS.escape(change.value)}"]`);
        if (isNew && !others.length) go(change.value);
      },

      /* Opens the calls of the rank that was clicked. `meta` is the link, and customdata the rank. */
      openRank(click, figure) {
        const rank = [click?.points[0].customdata].flat()[0];
        if (rank >= 0) go(withParameters(figure.layout.meta, { ranks: rank }));
      },

      /* Loads the dragged part of the timeline. `meta` holds each row's first rank, then one past the last. */
      zoom(change, figure) {
        const range = (axis) => [0, 1].map((end) => change?.[`${axis}.range[${end}]`]);
        const [[start, stop], rows] = [range("xaxis"), range("yaxis")];
        const changes = start === undefined ? {} : { start: start.toFixed(9), stop: stop.toFixed(9) };
        if (rows[0] !== undefined) {
          const edges = figure.layout.meta;
          const row = (y) => Math.min(Math.max(Math.round(y), 0), edges.length - 2);
          changes.ranks = `${edges[row(Math.min(...rows))]}-${edges[row(Math.max(...rows)) + 1] - 1}`;
        }
        if (Object.keys(changes).length) go(withParameters(location.search, changes));
      },

      /* Keeps the grid's filters and order in the URL. */
      rememberGrid(request) {
        if (!request) return;
        const filter = Object.keys(request.filterModel).length ? JSON.stringify(request.filterModel) : "";
        amend({ filter, sort: request.sortModel.map((by) => `${by.colId}:${by.sort}`).join(",") });
      },

      /* Keeps the clicked call in the URL, and asks for its card. */
      openCall(click) {
        if (!click?.rowId) return dash_clientside.no_update;
        const [rank, call] = click.rowId.split(":");
        amend({ rank, call });
        return location.search;
      },

      /* Draws a newer analysis. It is no input of the drawing: Dash would drop a click that came during a poll. */
      showNews() {
        redraw(isDrawn());
        if (document.getElementById("grid")) dash_ag_grid.getApiAsync("grid").then((api) => api.refreshInfiniteCache());
      },
    },
  };
})();
