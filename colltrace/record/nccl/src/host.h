/* Where the plugin's records go. In a process whose torch is recorded, they wait in memory until
 * Python moves them to torch's journal. In any other, the plugin has a journal of its own.
 *
 * The caller holds the lock. */
#pragma once

#include "interface.h"

typedef struct {
    bool has_python;        /* ../python.py has loaded the plugin */
    bool torch_is_recorded; /* so the calls that come through it are not ours */
    bool relays;            /* to torch's journal */
} Host;

extern Host host;

/* At each communicator's creation. `places` is how many of its ranks this process has by now, and
 * `lowest` the first of them. `tick` is run a few times a second from then on. */
void host_join(const Creation *creation, int lowest, int places, void (*tick)(void));
void host_add_limit(const char *limit); /* a constant, whose words need no escape in JSON */

/* These are for a thread that may take the GIL, and let go of the lock meanwhile. */
uint32_t host_python_stack(void);
void host_flush(void);
/* Of a captured call. True if the graph is torch's, so that Python writes the call at each replay. */
bool host_hand_over(uint32_t signature);
