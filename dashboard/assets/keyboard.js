/* Keys, and keeping the focus and the culprit in place while the page is drawn again. */
(() => {
  const FOCUSABLE = "a[href], a[tabindex], button, input, summary";
  const revealed = new WeakSet();
  let wanted = null; // the name of the control that had the focus, and the sort of element it was

  /* What stays the same of a control from one drawing to the next. */
  const nameOf = (control) => control.closest("[data-focus]")?.dataset.focus ?? control.textContent;

  addEventListener("focusin", ({ target }) => {
    if (target.closest("#grid")) wanted = null; // the grid keeps its own
    else if (target.matches(FOCUSABLE) && !wanted?.isFixed) wanted = { name: nameOf(target), tag: target.tagName };
  });
  addEventListener("pointerdown", () => (wanted = null));

  /* Gives the focus back to the control that lost it, or else to the start of the tab. */
  function restoreFocus() {
    if (!wanted || !colltrace.isDrawn()) return;
    const view = document.querySelector(".view");
    if (!wanted.isFixed && ![document.body, view].includes(document.activeElement)) return;
    const isWanted = (control) => nameOf(control) === wanted.name && (wanted.tag ?? control.tagName) === control.tagName;
    const control = [...document.querySelectorAll(FOCUSABLE)].find(isWanted);
    wanted.isFixed = false;
    (control ?? view).focus({ preventScroll: true });
  }

  /* Scrolls a wide graph or grid sideways to what it is about, once. */
  function reveal() {
    for (const scroller of document.querySelectorAll(".view .scroll")) {
      const target = scroller.querySelector(".node.blamed, .cell.open, .seq.disputed");
      if (!target || revealed.has(scroller)) continue;
      revealed.add(scroller);
      const beyond = target.getBoundingClientRect().right - scroller.getBoundingClientRect().right;
      if (beyond > 0) scroller.scrollLeft += beyond + 8;
    }
  }

  new MutationObserver(() => {
    restoreFocus();
    reveal();
  }).observe(document.body, { childList: true, subtree: true });

  /* The cell of the alignment that an arrow key leads to. */
  function neighbour(cell, key) {
    const isVertical = key === "ArrowUp" || key === "ArrowDown";
    const shared = isVertical ? "seq" : "line";
    const cells = [...cell.parentElement.querySelectorAll(`.cell[data-${shared}="${cell.dataset[shared]}"]`)];
    return cells[cells.indexOf(cell) + (key === "ArrowUp" || key === "ArrowLeft" ? -1 : 1)];
  }

  addEventListener("keydown", (event) => {
    const list = event.target.closest(".dash-dropdown-content");
    // A list opens with the focus on its chosen entry, where typing would be lost.
    if (list && /^\S$/.test(event.key)) list.querySelector("input.dash-dropdown-search")?.focus();
    if (event.key === "Escape" && !list) document.querySelector(".close")?.click();
    if (!event.key?.startsWith("Arrow") || event.altKey || !event.target.matches(".cell[data-line]")) return;
    event.preventDefault();
    neighbour(event.target, event.key)?.focus();
  });

  /* Has the control of this name take the focus after the next drawing. */
  const focusNext = (name) => (wanted = { name, isFixed: true });

  window.colltrace = { ...window.colltrace, focusNext };
})();
