const dialog = document.querySelector("dialog");

// A copy button takes its text from the download link beside it.
for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", async () => {
    const encoded = button.nextElementSibling.href.split(",")[1];
    const bytes = Uint8Array.from(atob(encoded), (sign) => sign.charCodeAt(0));
    try {
      await navigator.clipboard.writeText(new TextDecoder().decode(bytes));
      button.textContent = "copied";
    } catch {
      button.textContent = "the browser refuses to copy, so please";
    }
    setTimeout(() => (button.textContent = "copy"), 3000);
  });
}

for (const button of document.querySelectorAll(".enlarge")) {
  button.addEventListener("click", () => {
    const shown = button.querySelector("img");
    const image = shown.cloneNode();
    image.style.width = `${Math.max(shown.naturalWidth, 1.35 * shown.width)}px`;
    dialog.querySelector("img")?.remove();
    dialog.append(image);
    dialog.showModal();
  });
}
dialog.addEventListener("click", () => dialog.close());

// A link to a folded section opens it.
function openTarget() {
  document.querySelector("details:target")?.setAttribute("open", "");
}
addEventListener("hashchange", openTarget);
addEventListener("load", openTarget);

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach((section) => (section.open = true));
});
addEventListener("afterprint", () => folded.forEach((section) => (section.open = false)));
