"""Where the table lies in a grid of text: titles, header, data and closing rows."""
