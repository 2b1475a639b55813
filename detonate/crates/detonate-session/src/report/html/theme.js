// The button that switches between the light and the dark colours.

import { byId } from "./dom.js";

/** @returns {void} */
export function bindTheme() {
  const theme = byId("theme");
  let isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  theme.textContent = isDark ? "Light" : "Dark";
  theme.addEventListener("click", () => {
    isDark = !isDark;
    document.documentElement.style.colorScheme = isDark ? "dark" : "light";
    theme.textContent = isDark ? "Light" : "Dark";
  });
}
