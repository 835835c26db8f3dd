"""Installation plans and reports: journal -> dossier -> document -> blocks -> HTML or Markdown."""
