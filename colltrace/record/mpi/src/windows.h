/* One-sided communication. Each window is a group, as each file is. */
#pragma once

/* Writes the locks and epochs of each window, where they have changed. With the lock. */
void write_windows(void);
