/** The entry point for anywidget. */

import { Explorer } from "./explorer.js";

export default {
  render({ model, el }) {
    const explorer = new Explorer(model, el);
    return () => explorer.destroy();
  },
};
