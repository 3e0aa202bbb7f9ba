// Runs before MLflow's dashboard, on the page that `nclbench ui` serves.
(() => {
  // Links within the dashboard do not say which half of it they belong to. The default is GenAI.
  localStorage["mlflow.workflowType_v1"] ??= JSON.stringify("machine_learning");
  // The assistant, which is not served, would open by itself and cover a quarter of the page.
  localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";

  // The dashboard applies a saved view only while the address has no filter or order, and then
  // adds the view's own. So on Back or a reload they are taken out, and put back once it has.
  const KEPT = ["workflowType", "viewStateShareKey", "compareRunsMode", "experiments"];
  const replaceState = history.replaceState.bind(history);
  let wholeAddress = null;

  function applyViewAgain() {
    const [page, query] = location.hash.split("?");
    const keys = new URLSearchParams(query);
    wholeAddress = keys.has("viewStateShareKey") && keys.has("orderByKey") ? location.hash : null;
    if (wholeAddress) {
      const kept = new URLSearchParams([...keys].filter(([key]) => KEPT.includes(key)));
      replaceState(history.state, "", `${page}?${kept}`);
    }
  }

  history.replaceState = (state, title, address) => {
    if (wholeAddress && String(address).includes("orderByKey=")) {
      [address, wholeAddress] = [wholeAddress, null];
      // The dashboard reads the address only on this event.
      setTimeout(() => dispatchEvent(new PopStateEvent("popstate", { state })));
    }
    replaceState(state, title, address);
  };
  addEventListener("popstate", (event) => event.isTrusted && applyViewAgain());
  applyViewAgain();
})();
