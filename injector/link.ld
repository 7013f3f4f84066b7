/* Panics abort, so nothing ever unwinds: the tables for it would only take room in the ConfigMap. */
SECTIONS { /DISCARD/ : { *(.eh_frame) *(.eh_frame_hdr) *(.gcc_except_table*) *(.comment) } } INSERT AFTER .text;
