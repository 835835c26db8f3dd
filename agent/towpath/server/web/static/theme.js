// Not a module: it must run before the first paint.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";

document.addEventListener("click", (event) => {
  if (!event.target.closest("[data-theme-switch]")) return;
  const root = document.documentElement;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
  root.dataset.theme = other === usual ? "" : other;
  localStorage.setItem("theme", root.dataset.theme);
});
