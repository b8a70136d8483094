#include "mcastd/reload.h"

#include "mcastd/edge/host.h"
#include "mcastd/edge/responder.h"
#include "mcastd/log.h"

#include <systemd/sd-daemon.h>

void reload_apply(struct setup *setup)
{
	const struct config *config = &setup->config;

	log_set_level(config->log_level);
	core_set_settings(setup->core, &config->settings);
	core_replace_begin(setup->core, HOLDER_CONFIG);
	for (size_t i = 0; i < config->section_count; i++) {
		const struct section *section = &config->sections[i];
		struct identity who = { .kind = HOLDER_CONFIG, .name = section->name };

		for (size_t j = 0; j < section->range_count; j++)
			core_hold(setup->core, &who,
				  &(struct hold_run){ section->terms, section->ranges[j], 0 });
	}
	core_replace_end(setup->core, HOLDER_CONFIG);
	responder_enable(setup->responder, config->answer_probes);
}

bool reload(struct setup *setup, struct config *rejected)
{
	if (!config_load(rejected, setup->path, setup->may_be_absent)) {
		for (size_t i = 0; i < rejected->error_count; i++)
			log_error("%s", rejected->errors[i]);
		log_error("the configuration was not reloaded: nothing has changed");
		return false;
	}
	sd_notify(false, "RELOADING=1");
	config_free(&setup->config);
	setup->config = *rejected;
	*rejected = (struct config){ 0 };
	host_refresh(setup->host);
	reload_apply(setup);
	log_info("reloaded %s", setup->path);
	sd_notify(false, "READY=1");
	return true;
}
