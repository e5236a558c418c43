-- The Redis namespace of the first relay, with '' for none. Relays with another are refused.
ALTER TABLE ackwell_outbox_identity ADD COLUMN namespace text;

-- What the handler published inside its transaction, and the token that deduplicates it in Redis.
ALTER TABLE ackwell_inbox ADD COLUMN follow_up_token text, ADD COLUMN follow_ups bytea[];

-- The trigger runs at commit, so it must not depend on the transaction's role or search_path.
--
-- A transaction that calls pg_notify holds a server-wide lock through its WAL flush. The advisory
-- lock lets one commit at a time notify, and the others skip it without waiting. A relay rescans
-- after each notification, which finds their rows.
DO $migration$
DECLARE
    schema_name text := (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = 'ackwell_outbox'::regclass);
BEGIN
    EXECUTE format($function$
        CREATE OR REPLACE FUNCTION %1$s.ackwell_outbox_commit() RETURNS trigger
        LANGUAGE plpgsql SECURITY DEFINER
        SET search_path = %1$s, pg_temp SET enable_seqscan = off AS $$
        BEGIN
            UPDATE ackwell_outbox SET position = DEFAULT WHERE ctid = NEW.ctid;
            -- The first key is "ackw" in ASCII.
            IF pg_try_advisory_xact_lock(1633905527, TG_RELID::integer) THEN
                PERFORM pg_notify('ackwell_outbox_' || TG_RELID::text, NEW.queue);
            END IF;
            RETURN NULL;
        END
        $$
    $function$, schema_name);
    EXECUTE format('REVOKE EXECUTE ON FUNCTION %s.ackwell_outbox_commit() FROM PUBLIC', schema_name);
END
$migration$;

INSERT INTO ackwell_migrations VALUES (3);
