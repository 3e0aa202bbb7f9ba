// Runs before MLflow's dashboard, on the page that `nclbench ui` serves.
(() => {
  // Links within the dashboard do not say which half of it they belong to. The default is GenAI.
  localStorage["mlflow.workflowType_v1"] ??= JSON.stringify("machine_learning");
  // The assistant, which is not served, would open by itself and cover a quarter of the page.
  localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";

  // The dashboard applies a saved view only while the address has none of these keys, and then
  // adds them. So on Back or a reload they are taken out, and put back once it has done so.
  const SEARCH_KEYS = [
    "searchFilter", "orderByKey", "orderByAsc", "startTime",
    "lifecycleFilter", "modelVersionFilter", "datasetsFilter",
  ];
  const replaceState = history.replaceState.bind(history);
  let wholeAddress = null;
  let wantsCharts = false;

  function applyViewAgain() {
    const [page, query] = location.hash.split("?");
    const keys = new URLSearchParams(query);
    wholeAddress = keys.has("viewStateShareKey") && keys.has("orderByKey") ? location.hash : null;
    if (wholeAddress) {
      SEARCH_KEYS.forEach((key) => keys.delete(key));
      replaceState(history.state, "", `${page}?${keys}`);
    }
  }

  history.replaceState = (state, title, address) => {
    if (wholeAddress && String(address).includes("orderByKey=")) {
      [address, wholeAddress] = [wholeAddress, null];
    }
    if (wantsCharts && String(address).includes("orderByKey=")) {
      [address, wantsCharts] = [`${address}&compareRunsMode=CHART`, false];
      setTimeout(() => dispatchEvent(new PopStateEvent("popstate", { state })));
    }
    replaceState(state, title, address);
  };
  addEventListener("popstate", applyViewAgain);
  applyViewAgain();

  // The Views menu opens every view as a table, at an address that has no search keys yet. The
  // dashboard reads the address only on a popstate, so one follows once it has applied the view.
  const pushState = history.pushState.bind(history);
  history.pushState = (state, title, address) => {
    const charts = /viewStateShareKey=nclbench-\w+-charts/.test(address);
    wantsCharts = charts && !/orderByKey=|compareRunsMode=/.test(address);
    pushState(state, title, address);
  };
})();
