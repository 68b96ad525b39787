// Behind a proxy that is not set up for it, Streamlit stays blank. This says why.
(async () => {
  const explain = (text) => {
    const note = Object.assign(document.createElement("pre"), { textContent: text });
    note.style.cssText = "margin: 3rem auto; max-width: 48rem; white-space: pre-wrap";
    document.body.replaceChildren(note);
  };
  const address = new URL("_gateaudit", location.href);
  // A browser names the page's origin in a POST, unless it is told to name no referrer.
  const answer = await fetch(address, { method: "POST", referrerPolicy: "origin" });
  const text = await answer.text();
  if (!answer.ok) return explain(text);
  new WebSocket(address.href.replace("http", "ws")).onerror = () => explain(text);
})();
