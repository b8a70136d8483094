/* Doctor: asks the SA about each interface, within a deadline, and then has it judged. */
#include "mcastd/api/checkup.h"
#include "mcastd/api/methods.h"
#include "mcastd/api/parameters.h"
#include "mcastd/api/rights.h"
#include "mcastd/edge/host.h"

#define USUAL_TIMEOUT (5 * SECOND)

struct examination {
	struct terms terms;
	struct survey *survey;
};

static bool has_answers(struct call *call)
{
	const struct examination *examination = call->state;

	return survey_is_complete(examination->survey);
}

/* Returns whether the interface can serve. */
static bool judge_interface(struct call *call, size_t index, json_t *findings)
{
	const struct examination *examination = call->state;
	struct survey_result result = survey_result(call->core, examination->survey, index);
	struct interface_view view = interface_view(result.interface);
	/* A spare interface is no fault of the node. Configured groups that need it are judged
	 * apart. */
	bool is_needed = survey_count(examination->survey) == 1 ||
			 !strcmp(view.link->name, core_settings(call->core)->interface);

	return view.is_live && checkup_interface(findings, call->core, &result,
						 is_needed ? LEVEL_FAULT : LEVEL_WARNING);
}

static void judge(struct call *call)
{
	const struct examination *examination = call->state;
	struct choice usual = core_choose(call->core, &examination->terms);
	size_t count = survey_count(examination->survey);
	json_t *findings = json_array();
	bool any_serves = false;

	for (size_t i = 0; i < count; i++)
		any_serves |= judge_interface(call, i, findings);
	if (usual.kind == CHOICE_MISSING && (*usual.name || !count))
		finding_add(findings, LEVEL_FAULT, "host", "no-interface", "%s", usual.why.detail);
	else if (!any_serves && count > 1)
		finding_add(findings, LEVEL_FAULT, "host", "no-interface",
			    "no interface can join groups");
	checkup_protection(findings, call->core, examination->terms.interface);
	checkup_groups(findings, call->core, examination->terms.interface);
	call_reply(call, json_pack("{s:o}", "findings", findings));
}

static void end_examination(struct call *call)
{
	const struct examination *examination = call->state;

	survey_end(examination->survey);
}

void method_doctor(struct call *call)
{
	static const struct task task = { has_answers, judge, end_examination };
	struct terms terms = { 0 };

	if (!parameter_terms(call, &terms) || !parameter_deadline(call, USUAL_TIMEOUT) ||
	    !rights_check_survey(call))
		return;
	host_refresh(call->service->setup->host);
	*(struct examination *)call_defer(call, &task, sizeof(struct examination)) =
		(struct examination){ terms, survey_begin(call->core, terms.interface) };
}
