-- How often the call was made again. Only the latest of those that are held goes on.
ALTER TABLE exeat.approvals ADD COLUMN turn bigint NOT NULL DEFAULT 0;

CREATE OR REPLACE VIEW exeat.open_approvals AS
    SELECT * FROM exeat.approvals WHERE expires > now() AND (state <> 'approved' OR life = exeat.life());
