/** When the focused element goes, as a cancelled job's row does, the focus moves to the nearest part that remains. */
export function keepFocus() {
  let path: HTMLElement[] = [];
  addEventListener("focusin", (event) => {
    path = event.composedPath().filter((each) => each instanceof HTMLElement);
  });
  new MutationObserver(() => {
    if (!path[0] || path[0].isConnected || document.activeElement !== document.body) return;
    const part = path.find((each) => each.isConnected && each.hasAttribute("tabindex"));
    part?.focus({ preventScroll: true });
  }).observe(document.body, { childList: true, subtree: true });
}
