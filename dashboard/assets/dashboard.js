/* The callbacks that run in the browser, which app.py wires up. */
(() => {
  window.dash_clientside ??= {};
  const MISSED_POLLS = 4; // then the server counts as gone
  let polls = 0;
  let requested = null; // the version that is being drawn

  const grid = () => dash_ag_grid.getApiAsync("grid");

  /* Whether the user is selecting, typing, choosing or dragging, which a new drawing would undo. */
  function isHeld() {
    const form = document.activeElement?.closest("form[data-value]");
    if (form && form.querySelector("input").value !== form.dataset.value) return true;
    if (document.querySelector(".choice [aria-expanded=true], .js-plotly-plot:active, .dragcover")) return true;
    return !getSelection().isCollapsed;
  }

  const showHold = () => document.body.classList.toggle("is-held", isHeld());
  for (const name of ["selectionchange", "input", "focusin", "focusout", "click"]) {
    document.addEventListener(name, () => setTimeout(showHold));
  }

  /* Opens the grid's call with this id, or closes the open one. The grid itself stays as it is. */
  function openGridCall(rowId) {
    const [rank, call] = rowId?.split(":") ?? [];
    colltrace.amend({ rank, call });
    dash_clientside.set_props("opened", { data: { search: location.search, time: Date.now() } });
  }

  addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.target.matches("#grid .ag-cell")) return;
    openGridCall(event.target.closest("[row-id]")?.getAttribute("row-id"));
  });

  addEventListener("click", async (event) => {
    if (!event.target.closest("#detail .close")) return;
    openGridCall(null);
    const api = await grid();
    const cell = api.getFocusedCell();
    api.setFocusedCell(cell?.rowIndex ?? api.getFirstDisplayedRowIndex(), cell?.column ?? "rank");
  });

  dash_clientside.colltrace = {
    begin: () => colltrace.visit(false),

    /* Puts the defaults that the server chose into the URL, unless the user has moved on. */
    settle(shown) {
      requested = null;
      if (shown.visited === location.search) history.replaceState(null, "", shown.search);
    },

    /* Asks for news. */
    poll(tick, answer) {
      document.body.classList.toggle("lost", polls - (answer?.number ?? 0) >= MISSED_POLLS);
      showHold();
      return document.hidden ? dash_clientside.no_update : ++polls;
    },

    /* Draws a newer analysis. It is no input of the drawing: Dash would drop a click that came during a poll. */
    showNews(answer, shown) {
      if (!answer.version || answer.version === shown?.version) return;
      if (requested || isHeld() || !colltrace.isDrawn()) return;
      requested = answer.version;
      setTimeout(() => (requested = null), 30_000); // in case the drawing never comes
      colltrace.redraw(true);
      if (!document.getElementById("grid")) return;
      grid().then((api) => api.refreshInfiniteCache());
      dash_clientside.set_props("opened", { data: { search: location.search, time: Date.now() } });
    },

    /* Follows the link that was chosen from a drop-down list. */
    choose() {
      const [change, ...others] = dash_clientside.callback_context.triggered;
      const isNew = change?.value && !document.querySelector(`[data-chosen="${CSS.escape(change.value)}"]`);
      if (!isNew || others.length) return;
      colltrace.focusNext(JSON.parse(change.prop_id.replace(/\.value$/, "")).choice);
      colltrace.go(change.value);
    },

    /* Opens the calls of the rank that was clicked. `meta` is the link, and customdata the rank. */
    openRank(click, figure) {
      const rank = [click?.points[0].customdata].flat()[0];
      if (rank >= 0) colltrace.go(colltrace.changed(figure.layout.meta, { ranks: rank }));
    },

    /* Opens the timeline at the step and rank of the heat map's cell that was clicked. */
    openStep(click, figure) {
      const cell = click?.points[0];
      if (cell) colltrace.go(colltrace.changed(figure.layout.meta, { step: cell.text, rank: cell.customdata }));
    },

    /* Loads the time that was dragged over. */
    zoom(change) {
      const [start, stop] = [0, 1].map((end) => change?.[`xaxis.range[${end}]`] ?? change?.[`xaxis2.range[${end}]`]);
      if (start === undefined) return;
      colltrace.go(colltrace.changed(location.search, { start: start.toFixed(9), stop: stop.toFixed(9), step: null }));
    },

    /* Keeps the grid's filters and order in the URL. */
    rememberGrid(request) {
      if (!request) return;
      const typed = Object.entries(request.filterModel).map(([field, model]) => [field, model.filter]);
      const filter = typed.length ? JSON.stringify(Object.fromEntries(typed)) : null;
      colltrace.amend({ filter, sort: request.sortModel.map((by) => `${by.colId}:${by.sort}`).join(",") });
    },

    /* Keeps the grid's page in the URL. */
    rememberPage(pages) {
      if (pages) colltrace.amend({ page: pages.currentPage ? pages.currentPage + 1 : null });
    },

    /* Marks the grid's boxes whose text makes no sense, by their headings, and says why. */
    markFilters(problems) {
      for (const input of document.querySelectorAll("#grid .ag-floating-filter input")) {
        const heading = input.getAttribute("aria-label").replace(/ Filter Input$/, "");
        input.setAttribute("aria-invalid", heading in (problems ?? {}));
      }
      return Object.values(problems ?? {}).join(" ");
    },

    openCall(click) {
      if (click?.rowId) openGridCall(click.rowId);
    },
  };
})();
