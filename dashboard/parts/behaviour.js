// What Streamlit does not do by itself. This file must hold no less-than sign, or it is dropped.
(() => {
  if (window.gateaudit) return;
  window.gateaudit = true;
  const PATIENCE_MS = 1500;
  const isRunning = () =>
    document.querySelector(".stApp").dataset.testScriptState !== "notRunning";

  // The candidate outlasts Back, so a change to it alone is no step in the history.
  const apartFromCandidate = (address) => {
    const url = new URL(address, location.href);
    url.searchParams.delete("candidate");
    url.searchParams.sort();
    return url.href;
  };
  const push = history.pushState.bind(history);
  history.pushState = (state, title, address) =>
    apartFromCandidate(address) === apartFromCandidate(location.href)
      ? history.replaceState(state, title, address)
      : push(state, title, address);

  // A typed value is sent only when its field loses focus, which is during the click on something
  // else. That click waits for the answer, or Download would save the policy from before.
  let typed = null;
  document.addEventListener("input", ({ target }) => {
    const field = target.closest(".stNumberInput, .stTextArea, .stTextInput");
    if (field && !target.closest(".stForm")) typed = { field, at: location.href, left: null };
  });
  document.addEventListener("focusout", () => {
    if (typed && !typed.left) typed.left = Date.now();
  });
  const isUnanswered = () =>
    typed && typed.at === location.href && PATIENCE_MS > Date.now() - (typed.left ?? Date.now());
  const afterwards = (isBusy, action) =>
    isBusy() ? setTimeout(afterwards, 30, isBusy, action) : action();

  // A link keeps the session: Streamlit takes it for a step through the history.
  const follow = async (link) => {
    if (link.dataset.copy && navigator.clipboard) {
      await navigator.clipboard.writeText(link.href);
      link.classList.add("copied");
      return setTimeout(() => link.classList.remove("copied"), PATIENCE_MS);
    }
    history.pushState({}, "", link.href);
    dispatchEvent(new PopStateEvent("popstate"));
    if (!link.dataset.stay) document.querySelector(".stMain").scrollTo(0, 0);
  };

  // While a page is redrawn, its old links still hold the old choices. A click on one waits for
  // the link that takes its place.
  const followWhenCurrent = (link) => {
    const part = link.closest(".stElementContainer");
    const links = () => [...part.querySelectorAll("a")];
    const position = links().indexOf(link);
    const isOld = () => part.isConnected && part.dataset.stale === "true";
    afterwards(
      () => isUnanswered() || isOld(),
      () => {
        const current = links()[position];
        if (current?.href && current.textContent === link.textContent) follow(current);
      },
    );
  };

  const onClick = (event) => {
    if (!event.isTrusted || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const row = getSelection().isCollapsed ? event.target.closest(".ga tbody tr") : null;
    const link = event.target.closest(".ga a[href]") ?? row?.querySelector("a[href]");
    const button = event.target.closest(".stButton button, .stDownloadButton button");
    const mustWait = () => isUnanswered() || (isRunning() && button.closest(".stDownloadButton"));
    if (!link && !(button && mustWait())) return;
    event.preventDefault();
    event.stopPropagation();
    if (link) followWhenCurrent(link);
    else afterwards(mustWait, () => button.click());
  };
  document.addEventListener("click", onClick, true);
})();
