#include "mcastd/reload.h"

#include "mcastd/core/holds/holds.h"
#include "mcastd/edge/host.h"
#include "mcastd/edge/responder.h"
#include "mcastd/log.h"
#include "mcastd/wants.h"

#include <systemd/sd-daemon.h>

void reload_apply(struct daemon *daemon)
{
	const struct config *config = &daemon->config;
	struct core *core = &daemon->core;

	core_set_settings(core, &config->settings);
	FOR_EACH_HOLDER(holder, core)
		if (holder->identity.kind == HOLDER_CONFIG)
			holder_doom(holder, true);
	for (size_t i = 0; i < config->section_count; i++) {
		const struct section *section = &config->sections[i];
		struct holder *holder = holder_get(
			core, &(struct identity){ .kind = HOLDER_CONFIG, .name = section->name });

		for (size_t j = 0; j < section->range_count; j++)
			hold_range(core, holder, &section->terms, &section->ranges[j], 0);
	}
	FOR_EACH_HOLDER(holder, core)
		if (holder->identity.kind == HOLDER_CONFIG)
			holder_drop_doomed(core, holder);
	responder_update_holds(daemon);
}

bool reload(struct daemon *daemon, struct config *rejected)
{
	const struct daemon_options *options = &daemon->options;

	if (!config_load(rejected, options->config_path, options->config_may_be_absent)) {
		for (size_t i = 0; i < rejected->error_count; i++)
			log_error("%s", rejected->errors[i]);
		log_error("the configuration was not reloaded: nothing has changed");
		return false;
	}
	sd_notify(false, "RELOADING=1");
	config_free(&daemon->config);
	daemon->config = *rejected;
	*rejected = (struct config){ 0 };
	host_refresh(daemon);
	reload_apply(daemon);
	log_info("reloaded %s", options->config_path);
	sd_notify(false, "READY=1");
	return true;
}
